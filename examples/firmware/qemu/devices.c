/* The NPU and the camera that QEMU lacks. Each sends a request to boot.py on standard output, which semihosting
 * carries to the host, and reads the reply from standard input. */
#include <stdio.h>

#include "camera.h"
#include "ethosu_driver.h"

enum { WEIGHTS, ARENA, CACHE };

struct ethosu_driver {
    bool reserved;
    const void *payload;
    int payload_size;
    const uint64_t *addresses; /* Of the running inference, or NULL. Arm's driver also keeps the caller's arrays. */
    const size_t *sizes;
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
int ethosu_invoke_async(struct ethosu_driver *driver, const void *payload, const int payload_size,
                        uint64_t *const addresses, const size_t *sizes, const int count, void *user)
{
    (void)user;
    if (!driver->reserved || driver->addresses || count <= CACHE ||
        ((uintptr_t)payload | addresses[WEIGHTS] | addresses[ARENA] | addresses[CACHE]) % 16) {
        return -1;
    }
    *driver = (struct ethosu_driver){true, payload, payload_size, addresses, sizes};
    return 0;
}

/* The inference runs only now, so firmware that touches the arena too early gets wrong results. */
int ethosu_wait(struct ethosu_driver *driver, bool block)
{
    const uint64_t *addresses = driver->addresses;
    const size_t *sizes = driver->sizes;
    void *arena;
    (void)block;
    if (!addresses) {
        return -2;
    }
    driver->addresses = NULL;
    arena = (void *)(uintptr_t)addresses[ARENA];
    printf("@npu %d %lu %lu %lu\n", driver->payload_size, (unsigned long)sizes[WEIGHTS], (unsigned long)sizes[ARENA],
           (unsigned long)sizes[CACHE]);
    fwrite(driver->payload, 1, (size_t)driver->payload_size, stdout);
    if (sizes[WEIGHTS]) {
        fwrite((const void *)(uintptr_t)addresses[WEIGHTS], 1, sizes[WEIGHTS], stdout);
    }
    fwrite(arena, 1, sizes[ARENA], stdout);
    fflush(stdout);
    return getchar() == 0 && fread(arena, 1, sizes[ARENA], stdin) == sizes[ARENA] ? 0 : -1;
}

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_size,
                     uint64_t *const addresses, const size_t *sizes, const int count, void *user)
{
    const int result = ethosu_invoke_async(driver, payload, payload_size, addresses, sizes, count, user);
    return result ? result : ethosu_wait(driver, true);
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
