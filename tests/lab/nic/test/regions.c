/* Registration: pinned, paged on demand, and of a dmabuf. */
#include "tests/lab/nic/test/bench.h"

#include <sys/mman.h>
#include <unistd.h>

SUITE(regions);

#define PAGE ((size_t)getpagesize())
#define PAGED (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)
#define IOVA UINT64_C(0xdead000000000040)

/* Two untouched pages, and then a hole. */
static uint8_t *map_pages(void)
{
    uint8_t *pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(pages != MAP_FAILED && munmap(pages + 2 * PAGE, PAGE) == 0);
    return pages;
}

static bool is_resident(void *page)
{
    unsigned char resident;
    cr_assert_eq(mincore(page, PAGE, &resident), 0);
    return resident & 1;
}

static void write_to(const struct ibv_mr *mr, uint64_t address, enum ibv_wc_status status)
{
    struct posting posting;
    prepare(&posting, (struct request){IBV_WR_RDMA_WRITE, .length = 100});
    posting.wr.wr.rdma.remote_addr = address;
    posting.wr.wr.rdma.rkey = mr->rkey;
    submit(&posting);
    expect_completion(&near, 0, status);
}

static int prefetch(const struct ibv_mr *mr, const uint8_t *page)
{
    struct ibv_sge range = {(uintptr_t)page, (uint32_t)PAGE, mr->lkey};
    return ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
}

static struct nic_mr_info describe(const struct ibv_mr *mr)
{
    struct nic_mr_info info;
    cr_assert_eq(nic->describe_mr(mr->lkey, &info), 0);
    return info;
}

static struct ibv_odp_caps paging_capabilities(void)
{
    struct ibv_device_attr_ex device;
    cr_assert_eq(ibv_query_device_ex(context, NULL, &device), 0);
    return device.odp_caps;
}

Test(regions, pinning_needs_mapped_pages_within_the_limit)
{
    open_device();
    uint8_t *pages = map_pages();
    cr_assert(!ibv_reg_mr(pd, pages, 3 * PAGE, 0) && errno == EFAULT);
    CONFIGURE(max_locked_bytes, 2 * PAGE);
    near.mr = ibv_reg_mr(pd, pages + PAGE - 1, 2, 0);
    cr_assert(near.mr && counters(NIC_ALL).locked_bytes == 2 * PAGE);
    cr_assert(!ibv_reg_mr(pd, pages, 1, 0) && errno == ENOMEM);
    cr_assert((far.mr = ibv_reg_mr(pd, pages, 3 * PAGE, PAGED)));
    close_end(&near);
    cr_assert((near.mr = ibv_reg_mr(pd, pages, 1, 0)));
}

Test(regions, registrations_are_listed_and_described)
{
    uint32_t key;
    open_device();
    near.mr = ibv_reg_mr(pd, near.bytes, 10, IBV_ACCESS_RELAXED_ORDERING);
    struct nic_mr_info info = describe(near.mr);
    cr_assert(nic->list_mrs(&key, 1) == 1 && key == near.mr->lkey);
    cr_assert(info.access == IBV_ACCESS_RELAXED_ORDERING && info.address == (uintptr_t)near.bytes &&
              info.length == 10 && info.pd_handle == pd->handle && !info.implicit && !info.dmabuf);
    close_end(&near);
    cr_assert(nic->list_mrs(NULL, 0) == 0 && nic->describe_mr(key, &info) == -ENOENT);
}

Test(regions, a_prefetch_brings_in_the_pages_that_it_names)
{
    open_end(&near, (struct end_options){0});
    uint8_t *pages = map_pages();
    far.mr = ibv_reg_mr(pd, pages, 3 * PAGE, PAGED);
    cr_assert(far.mr && !is_resident(pages));
    cr_assert_eq(prefetch(far.mr, pages), 0);
    cr_assert(is_resident(pages) && !is_resident(pages + PAGE));
    cr_assert_eq(prefetch(far.mr, pages + 2 * PAGE), EFAULT);
    cr_assert_eq(prefetch(near.mr, near.bytes), EINVAL);
    cr_assert(counters(NIC_ALL).prefetches == 1 && describe(far.mr).prefetched_bytes == PAGE);
}

Test(regions, a_missing_or_protected_page_is_an_error_completion)
{
    for (unsigned implicit = 0; implicit < 2; implicit++) {
        connect_pair((struct end_options){0});
        uint8_t *pages = map_pages();
        struct ibv_mr *mr = ibv_reg_mr(pd, implicit ? NULL : pages, implicit ? SIZE_MAX : 3 * PAGE, PAGED);
        cr_assert(mr && describe(mr).implicit == implicit);
        write_to(mr, (uintptr_t)pages, IBV_WC_SUCCESS);
        cr_assert_arr_eq(pages, near.bytes, 100);
        write_to(mr, (uintptr_t)pages + 2 * PAGE - 1, IBV_WC_REM_ACCESS_ERR);

        struct posting posting;
        connect_pair((struct end_options){0});
        cr_assert_eq(mprotect(pages, PAGE, PROT_READ), 0);
        prepare(&posting, (struct request){IBV_WR_RDMA_READ, .length = 100});
        posting.sge = (struct ibv_sge){(uintptr_t)pages, 100, mr->lkey};
        submit(&posting);
        expect_completion(&near, 0, IBV_WC_LOC_PROT_ERR);
        cr_assert_eq(ibv_dereg_mr(mr), 0);
    }
}

Test(regions, paging_can_be_taken_away_a_part_at_a_time)
{
    connect_pair((struct end_options){0});
    cr_assert_eq(paging_capabilities().general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
    CONFIGURE(implicit_odp, false);
    CONFIGURE(odp_rc_operations, IBV_ODP_SUPPORT_READ);
    cr_assert_eq(paging_capabilities().general_caps, IBV_ODP_SUPPORT);
    cr_assert_eq(paging_capabilities().per_transport_caps.rc_odp_caps, IBV_ODP_SUPPORT_READ);
    cr_assert(!ibv_reg_mr(pd, NULL, SIZE_MAX, PAGED) && errno == EINVAL);
    struct ibv_mr *mr = ibv_reg_mr(pd, far.bytes, 100, PAGED);
    write_to(mr, (uintptr_t)far.bytes, IBV_WC_REM_ACCESS_ERR);
    ibv_dereg_mr(mr);

    CONFIGURE(odp, false);
    cr_assert_eq(paging_capabilities().general_caps, 0);
    cr_assert(!ibv_reg_mr(pd, far.bytes, 100, PAGED) && errno == EOPNOTSUPP);
}

Test(regions, a_dmabuf_is_reached_by_its_iova)
{
    uint8_t landed[100];
    int fd = memfd_create("dmabuf", MFD_CLOEXEC);
    cr_assert_eq(ftruncate(fd, 2 * PAGE), 0);
    connect_pair((struct end_options){0});
    cr_assert(!ibv_reg_dmabuf_mr(pd, 0x41, 200, IOVA, fd, FULL_ACCESS) && errno == EINVAL);
    cr_assert(!ibv_reg_dmabuf_mr(pd, PAGE + 0x40, PAGE, IOVA, fd, FULL_ACCESS) && errno == EINVAL);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, PAGE + 0x40, 200, IOVA, fd, FULL_ACCESS);
    cr_assert(mr && describe(mr).dmabuf && describe(mr).dmabuf_offset == PAGE + 0x40);

    write_to(mr, IOVA + 100, IBV_WC_SUCCESS);
    cr_assert_eq(pread(fd, landed, sizeof landed, PAGE + 0x40 + 100), sizeof landed);
    cr_assert_arr_eq(landed, near.bytes, sizeof landed);
    write_to(mr, IOVA + 101, IBV_WC_REM_ACCESS_ERR);
    cr_assert(ibv_dereg_mr(mr) == 0 && close(fd) == 0);
}

Test(regions, a_bad_descriptor_tells_whether_dmabuf_is_supported)
{
    open_device();
    cr_assert(!ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) && errno == EBADF);
    CONFIGURE(dmabuf, false);
    cr_assert(!ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) && errno == EOPNOTSUPP);
}

Test(regions, a_freed_key_comes_back_whole_unless_the_size_differs)
{
    for (unsigned reuse = 0; reuse < 2; reuse++) {
        CONFIGURE(reuse_keys, reuse);
        connect_pair((struct end_options){0});
        struct ibv_mr *mr = ibv_reg_mr(pd, far.bytes, 100, FULL_ACCESS), revoked = *mr;
        cr_assert_eq(ibv_dereg_mr(mr), 0);
        cr_assert_eq(nic->describe_mr(revoked.rkey, &(struct nic_mr_info){0}), -ENOENT);
        struct ibv_mr *large = ibv_reg_mr(pd, far.bytes, MEMORY_BYTES, FULL_ACCESS);
        mr = ibv_reg_mr(pd, far.bytes, 100, FULL_ACCESS);
        write_to(&revoked, (uintptr_t)far.bytes, reuse ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
        cr_assert(ibv_dereg_mr(large) == 0 && ibv_dereg_mr(mr) == 0);
    }
}

Test(regions, an_iova_replaces_the_virtual_address)
{
    uint8_t *pages = map_pages();
    for (unsigned paged = 0; paged < 2; paged++) {
        connect_pair((struct end_options){0});
        memset(pages, 0, PAGE);
        cr_assert(!ibv_reg_mr_iova2(pd, pages, 100, IOVA, FULL_ACCESS) && errno == EINVAL);
        struct ibv_mr *mr = ibv_reg_mr_iova2(pd, pages + IOVA % PAGE, 100, IOVA, paged ? PAGED : FULL_ACCESS);
        write_to(mr, IOVA, IBV_WC_SUCCESS);
        cr_assert_arr_eq(pages + IOVA % PAGE, near.bytes, 100);
        write_to(mr, (uintptr_t)mr->addr, IBV_WC_REM_ACCESS_ERR);
        cr_assert_eq(ibv_dereg_mr(mr), 0);
    }
}

Test(regions, a_failed_deregistration_leaves_the_key_alive)
{
    connect_pair((struct end_options){0});
    struct ibv_mr *mr = ibv_reg_mr(pd, far.bytes, 100, FULL_ACCESS);
    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EBUSY);
    cr_assert_eq(ibv_dereg_mr(mr), EBUSY);
    write_to(mr, (uintptr_t)far.bytes, IBV_WC_SUCCESS);
    cr_assert_eq(ibv_dereg_mr(mr), 0);
    cr_assert_eq(counters(NIC_ALL).failed_calls, 1);
}

Test(regions, a_page_fault_is_answered_with_rnr_until_the_page_is_known)
{
    CONFIGURE(page_fault_rnrs, 10);
    connect_pair((struct end_options){0});
    uint8_t *pages = map_pages();
    struct ibv_mr *mr = ibv_reg_mr(pd, pages, 4 * PAGE, PAGED);
    cr_assert_eq(prefetch(mr, pages + PAGE), 0);
    write_to(mr, (uintptr_t)pages, IBV_WC_SUCCESS);
    write_to(mr, (uintptr_t)pages, IBV_WC_SUCCESS);
    write_to(mr, (uintptr_t)pages + PAGE, IBV_WC_SUCCESS);
    cr_assert(counters(NIC_ALL).rnr_events == 10 && counters(far.qp->qp_num).page_faults == 1);

    open_pair((struct end_options){0});
    struct ibv_qp_attr impatient = path_to(far.qp->qp_num);
    impatient.rnr_retry = 6;
    connect_qp(near.qp, impatient);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    struct ibv_sge sge = {(uintptr_t)pages + 3 * PAGE, 100, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *refused;
    cr_assert_eq(ibv_post_recv(far.qp, &receive, &refused), 0);
    post((struct request){IBV_WR_SEND, .length = 100});
    expect_completion(&near, 0, IBV_WC_RNR_RETRY_EXC_ERR);
    cr_assert_eq(ibv_dereg_mr(mr), 0);
}

Test(regions, only_an_old_kernel_needs_protection_against_fork)
{
    cr_assert_eq(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    CONFIGURE(copy_on_fork, false);
    cr_assert_eq(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
    cr_assert_eq(ibv_fork_init(), 0);
    cr_assert_eq(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
}
