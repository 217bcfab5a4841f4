/* What the software NIC's parts ask of each other. The caller holds the lock, unless a comment differs. */
#pragma once

#include "tests/lab/nic/model/state.h"

/* engine.c. Starting and stopping are done without the lock. */
void nic_lock(void);
void nic_unlock(void);
void nic_nap(void);
void nic_lock_for_fork(void);
void nic_unlock_after_fork(void);
bool nic_locked_by_this_thread(void);
uint64_t clock_now_ns(void);
int engine_start(void);
void engine_stop(void);
bool engine_pass(struct pass pass);

/* settings.c */
void settings_load(void);
const char *lab_directory(void);
bool settings_are_valid(const struct nic_settings *settings);
bool gid_is_hole(const union ibv_gid *gid);

/* report.c */
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);
size_t violation_count(void);
bool violation_take(char text[NIC_VIOLATION_BYTES]);
void wqe_log_add(const struct qp *qp, bool receive, const void *bytes, uint32_t length);
bool wqe_log_take(uint32_t qp_number, struct nic_wqe *wqe);
void report_forget(void);

/* object.c */
void *allocate(size_t bytes);
void *reallocate(void *memory, size_t bytes);
void *object_create(struct context *context, enum object_kind kind, size_t bytes);
void *object_find(const struct context *context, enum object_kind kind, uint64_t handle);
void *object_find_anywhere(enum object_kind kind, uint64_t handle);
void *object_next(enum object_kind kind, const struct object *previous);
void object_release(struct object *object);
void objects_release_all(const struct context *context);

/* interpose.c */
void intercept(int fd, bool on);

/* descriptor.c. All are called without the lock. */
int descriptor_open_device(const char *name, int flags);
void descriptor_close(int fd);
int descriptor_command(int fd, void *command);
void *descriptor_map(int fd, size_t length, uint64_t offset);

/* event.c */
struct event_queue *event_queue_find(int application_fd);
void event_queue_release(struct event_queue *queue);
void event_queue_push(struct event_queue *queue, const void *event);
bool event_queue_is_empty(const struct event_queue *queue);
uint32_t event_queue_withdraw(struct event_queue *queue, uint64_t user_handle);
void event_raise(const struct context *context, enum ibv_event_type type, uint64_t element);

/* clock.c */
uint64_t clock_publish(void);
void *clock_map(struct context *context);
void clock_unmap(const struct context *context);

/* provider.c */
void provider_adopt(const struct cq *cq);
void provider_fail_calls(enum nic_call call, unsigned count, int error);
int provider_take_fault(enum nic_call call);

/* key.c */
uint32_t key_take(struct object *owner);
void key_give_back(const struct object *owner, uint32_t value);
struct mr *mr_find(uint32_t key);
struct indirect *indirect_at_index(uint32_t key);
struct indirect *indirect_find(uint32_t key);

/* indirect.c */
unsigned indirect_rights(uint8_t access_flags);
void indirect_invalidate(struct indirect *indirect);
void indirect_detach(struct indirect *indirect);

/* umr.c */
const char *umr_fault(const struct work *work);
uint8_t umr_execute(struct qp *qp, const struct work *work);
bool umr_invalidate_for_peer(struct qp *qp, uint32_t key);

/* region.c */
void mr_detach(struct mr *mr);

/* paging.c */
unsigned paging_operation(const struct qp *qp, uint8_t opcode);
bool paging_is_mapped(uint64_t start, uint64_t bytes);
bool paging_fault_in(struct mr *mr, uint64_t address, uint64_t bytes, bool for_writing);
bool paging_would_fault(uint32_t key, uint64_t address, uint64_t bytes);
void paging_forget(struct mr *mr);

/* atomic.c */
bool atomic_is_supported(uint8_t opcode, uint32_t bytes);
uint32_t atomic_operand_bytes(uint8_t opcode, uint32_t bytes);
void atomic_execute(const struct packet *request, void *target, uint8_t old[MAX_ATOMIC_BYTES]);
void atomic_order_reply(uint8_t *reply, uint32_t bytes);

/* memory.c */
struct run memory_run(uint32_t key, uint64_t address, uint64_t bytes);
bool memory_allows(const struct object *pd, uint32_t key, uint64_t address, uint64_t bytes, struct use use);
bool memory_admits(const struct qp *qp, const struct packet *request);
uint8_t *memory_at(uint32_t key, uint64_t address, uint64_t *bytes);
void memory_write(uint32_t key, uint64_t address, const uint8_t *source, uint64_t bytes);
void memory_read(uint32_t key, uint64_t address, uint8_t *target, uint64_t bytes);
void memory_scatter(struct qp *qp, const struct spans *spans, const uint8_t *source, size_t bytes);
void memory_gather(struct qp *qp, const struct spans *spans, uint8_t *target);

/* cq.c */
void cq_detach(struct cq *cq);
bool cq_can_scatter(const struct cq *cq, uint32_t bytes);
void cq_complete(struct qp *qp, const struct completion *completion);
void cq_arm(struct cq *cq, uint32_t request);
bool cq_watch_arm_record(struct cq *cq);

/* qp.c */
struct qp *qp_find(uint32_t number);
void qp_detach(struct qp *qp);
void qp_raise(struct qp *qp, enum ibv_event_type event);

/* srq.c */
uint16_t srq_posted(struct srq *srq);
uint16_t srq_take(struct srq *srq);
const struct mlx5_wqe_data_seg *srq_segments(const struct srq *srq, uint16_t index);

/* rest.c */
void rest_admit(struct qp *qp);
void rest_dismiss(struct qp *qp);
void rest_wake(struct qp *qp);
void rest_wake_all(void);
void rest_call_roll(const struct pass *pass);

/* stale.c */
void stale_remember(const struct qp *qp);
int stale_write_cqe(uint32_t qp_number, struct nic_stale_cqe cqe);
void stale_deliver(struct qp *qp, enum nic_stale_packet kind, uint32_t psn);

/* wqe.c */
uint32_t wqe_copy(const struct qp *qp, uint16_t index, uint8_t wqe[NIC_MAX_WQE_BYTES]);
struct work *wqe_fetch(struct qp *qp);
void wqe_describe(const struct qp *qp, const struct work *work, struct packet *request);
uint8_t wqe_local_memory(const struct qp *qp, struct work *work, struct spans *spans);
uint16_t wqe_next_receive(struct qp *qp);
bool wqe_receive_would_fault(const struct qp *qp, uint32_t bytes);
void wqe_skip_receive(struct qp *qp);
uint8_t wqe_consume_receive(struct qp *qp, struct spans *spans);

/* port.c */
const struct link_speed *port_speed(uint32_t gbps);
bool port_exists(uint64_t port);
bool port_is_down(uint32_t device, uint32_t port);
bool qp_link_is_down(const struct qp *qp);
uint16_t port_lid(uint32_t device, uint32_t port);
struct nic_gid port_gid(uint32_t device, uint32_t port, uint32_t index);
bool port_carries(const struct qp *qp, const struct packet *request);
bool port_connects(const struct qp *responder, const struct packet *request);

/* datagram.c */
void datagram_address(const struct qp *qp, const struct work *work, struct packet *request);
void datagram_put_grh(const struct packet *request, uint8_t grh[GRH_BYTES]);

/* dc.c */
bool dc_must_wait(const struct qp *qp, const struct work *work);
void dc_address(struct qp *qp, const struct work *work, struct packet *request);
uint32_t *dc_expected_psn(struct qp *qp, const struct packet *request);
void dc_fail_responder(struct qp *qp, const struct packet *request);
void dc_forget_streams(struct qp *qp);

/* requester.c */
bool requester_run(struct qp *qp, struct pass *pass);
void requester_take_answer(const struct packet *answer, const uint8_t *payload);
void requester_lose_node(uint32_t node);
void requester_reset(struct qp *qp);

/* responder.c */
bool responder_run(struct qp *qp);
void responder_take_request(const struct packet *request, const uint8_t *payload);
void responder_fail(struct qp *qp, const struct packet *request, uint8_t syndrome);
void responder_give_up(struct qp *qp);
void responder_reset(struct qp *qp);

/* deferral.c */
void deferral_write(struct qp *qp, const struct packet *request, const uint8_t *payload);
void deferral_respond(struct qp *qp, const struct packet *request);
void deferral_complete(struct qp *qp, const struct completion *completion);
void deferral_make_way(struct qp *qp, const struct packet *request);
void deferral_place_writes(const struct object *pd);
bool deferral_run(struct qp *qp);
bool deferral_catch_up(struct qp *qp);
bool deferral_is_pending(const struct qp *qp);
void deferral_discard(struct qp *qp);

/* disorder.c */
void disorder_begin_pass(const struct pass *pass);
bool disorder_is_waiting(void);
uint64_t disorder_draw(uint32_t sequence, uint64_t *draws);
bool disorder_tosses_heads(struct qp *qp);
uint64_t disorder_turn_after(uint64_t turns);
uint64_t disorder_draw_turn(struct qp *qp);
bool disorder_is_due(uint64_t due_turn);

/* fabric.c. fabric_wait() is called without the lock. */
int fabric_join(void);
void fabric_leave(void);
bool fabric_send(const struct packet *packet, const uint8_t *payload);
void fabric_answer(const struct packet *request, struct packet reply, const void *payload);
void fabric_acknowledge(const struct packet *request, const void *response);
bool fabric_receive(void);
bool fabric_flush(void);
void fabric_lock(void);
void fabric_unlock(void);
void fabric_wait(uint64_t timeout_ns);

/* doorbell.c */
void uar_detach(struct uar *uar);
struct uar *uar_at(const void *address);
void uar_store(struct uar *uar, size_t offset, const uint8_t bytes[DOORBELL_BYTES]);
void doorbell_check_last_copy(const struct qp *qp);
void doorbell_forget_qp(struct qp *qp);

/* efa/ */
void *efa_map(const struct context *context, size_t length, uint64_t offset);
void efa_detach(struct object *object);
bool efa_pass(struct pass *pass);
void efa_deliver(const struct packet *packet, const uint8_t *payload);
int efa_fail_qp(uint32_t number);
void efa_lose_node(uint32_t node);

/* store.c */
extern const bool store_can_be_taken;
bool store_take(void *signal_context, struct store *store);

/* trap.c */
void trap_install(void);
void trap_remove(void);
