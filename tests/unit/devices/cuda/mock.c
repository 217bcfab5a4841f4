/*
 * Stands in for the CUDA driver. It has one allocation, on a GPU whose ordinal is not its place on the bus.
 */
#include <stdint.h>
#include <stdio.h>

enum {
    INVALID_VALUE = 1,
    ORDINAL = 5,
    HANDLE = 105,
};

char mock_device_memory[64];

int cuPointerGetAttribute(void *value, int attribute, unsigned long long address);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetPCIBusId(char *text, int capacity, int device);

int cuPointerGetAttribute(void *value, int attribute, unsigned long long address)
{
    if (address - (uintptr_t)mock_device_memory >= sizeof mock_device_memory ||
        (attribute != 2 && attribute != 9))
        return INVALID_VALUE;
    *(int *)value = attribute == 2 ? 2 : ORDINAL;
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = HANDLE - ORDINAL + ordinal;
    return ordinal >= 0 && ordinal <= ORDINAL ? 0 : INVALID_VALUE;
}

int cuDeviceGetPCIBusId(char *text, int capacity, int device)
{
    snprintf(text, (size_t)capacity, "0000:31:00.0");
    return device == HANDLE ? 0 : INVALID_VALUE;
}
