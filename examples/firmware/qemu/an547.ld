/* Arm's MPS3 board with the AN547 image, a Corstone-300. The NPU cannot reach the two TCMs. */
MEMORY
{
    ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
    SRAM (rw) : ORIGIN = 0x21000000, LENGTH = 4M
    DDR  (r)  : ORIGIN = 0x60000000, LENGTH = 32M
}

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > ITCM
    .ARM.exidx : { *(.ARM.exidx*) } > ITCM
    .model : { *(nn_model) } > DDR
    .buffers (NOLOAD) : { *(.bss.NoInit.*) } > SRAM
    .data : { *(.data*) } > DTCM
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > DTCM
    end = .;
    stack_top = ORIGIN(DTCM) + LENGTH(DTCM);
}
