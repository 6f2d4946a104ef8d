/* From reset to main on a Cortex-M55. QEMU loads every section in place, so there is nothing to copy. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern char bss_start[], bss_end[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

void reset(void)
{
    CPACR |= 0xFu << 20; /* The floating-point and vector unit. */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    initialise_monitor_handles();
    /* Every write is a call to the host, and a line buffer would make one at each newline in the weights. */
    setvbuf(stdout, NULL, _IOFBF, 16384);
    exit(main());
}

/* newlib's exit calls this, which the usual start files would define. */
void _fini(void)
{
}

static void fault(void)
{
    static const char message[] = "fault\n";
    write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[7])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault, fault}};
