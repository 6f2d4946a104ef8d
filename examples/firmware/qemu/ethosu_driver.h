/* The functions of Arm's Ethos-U core driver that generated code calls. A board uses Arm's own header. */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ethosu_driver;

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_size,
                     uint64_t *const addresses, const size_t *sizes, const int count, void *user);
int ethosu_invoke_async(struct ethosu_driver *driver, const void *payload, const int payload_size,
                        uint64_t *const addresses, const size_t *sizes, const int count, void *user);
int ethosu_wait(struct ethosu_driver *driver, bool block);

#ifdef __cplusplus
}
#endif

#endif
