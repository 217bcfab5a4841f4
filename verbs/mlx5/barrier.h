/*
 * Ordering against the NIC, which C11 does not cover: its registers are write-combining memory, and on Arm
 * it lies outside the inner shareable domain. No software model can check these.
 */
#pragma once

#if defined(__x86_64__)
#define TO_DEVICE ""
#define FROM_DEVICE ""
#define RELEASE_TO_DEVICE ""
#define REGISTER_STORES "sfence"
#elif defined(__aarch64__)
#define TO_DEVICE "dmb oshst"
#define FROM_DEVICE "dmb oshld"
#define RELEASE_TO_DEVICE "dmb osh"
#define REGISTER_STORES "dsb st"
#else
#error "peal runs on x86-64 and aarch64"
#endif

/* Work requests are written before the doorbell record that covers them. */
#define barrier_before_record() __asm__ volatile(TO_DEVICE ::: "memory")
/* The record is written before the register; and the register's stores leave the CPU at once, in order. */
#define barrier_around_register() __asm__ volatile(REGISTER_STORES ::: "memory")
/* A CQE's owner bit is read before the rest of it, and before the data that it reports. */
#define barrier_after_owner() __asm__ volatile(FROM_DEVICE ::: "memory")
/* CQEs are read before the consumer index lets the NIC overwrite them. */
#define barrier_before_consumer() __asm__ volatile(RELEASE_TO_DEVICE ::: "memory")
