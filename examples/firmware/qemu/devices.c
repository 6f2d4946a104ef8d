/* The NPU and the camera that QEMU lacks. Each sends a request to boot.py on standard output, which semihosting
 * carries to the host, and reads the reply from standard input. */
#include <stdio.h>

#include "camera.h"
#include "ethosu_driver.h"

enum { WEIGHTS, ARENA, CACHE };

struct ethosu_driver {
    bool reserved;
};

static struct ethosu_driver npu;
static uint8_t pixels[640 * 480 * 3] __attribute__((section(".bss.NoInit.frame")));

struct ethosu_driver *ethosu_reserve_driver(void)
{
    if (npu.reserved) {
        return NULL;
    }
    npu.reserved = true;
    return &npu;
}

void ethosu_release_driver(struct ethosu_driver *driver)
{
    driver->reserved = false;
}

/* Like a driver that was given fast memory, this ignores the cache's address. */
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_size,
                     uint64_t *const addresses, const size_t *sizes, const int count, void *user)
{
    void *arena = (void *)(uintptr_t)addresses[ARENA];
    (void)user;
    if (!driver->reserved || count <= CACHE ||
        ((uintptr_t)payload | addresses[WEIGHTS] | addresses[ARENA] | addresses[CACHE]) % 16) {
        return -1;
    }
    printf("@npu %d %lu %lu %lu\n", payload_size, (unsigned long)sizes[WEIGHTS], (unsigned long)sizes[ARENA],
           (unsigned long)sizes[CACHE]);
    fwrite(payload, 1, (size_t)payload_size, stdout);
    if (sizes[WEIGHTS]) {
        fwrite((const void *)(uintptr_t)addresses[WEIGHTS], 1, sizes[WEIGHTS], stdout);
    }
    fwrite(arena, 1, sizes[ARENA], stdout);
    fflush(stdout);
    return getchar() == 0 && fread(arena, 1, sizes[ARENA], stdin) == sizes[ARENA] ? 0 : -1;
}

bool camera_capture(edgeport_frame *frame)
{
    uint16_t size[2];
    printf("@camera %lu\n", (unsigned long)sizeof pixels);
    fflush(stdout);
    if (fread(size, sizeof size, 1, stdin) != 1 || !size[0]) {
        return false;
    }
    *frame = (edgeport_frame){pixels, size[0], size[1], 0, EDGEPORT_RGB888};
    return fread(pixels, (size_t)size[0] * size[1] * 3, 1, stdin) == 1;
}
