/* The linker is told where `flash` and `ram` start. QEMU loads .data in place, and clears the rest. */
ENTRY(start)
SECTIONS {
    .text flash : { KEEP(*(.first)) *(.text*) *(.rodata*) *(.srodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    . = ram;
    .data : { *(.data*) *(.sdata*) }
    .bss : { *(.sbss*) *(.bss*) *(COMMON) . = ALIGN(16); stack_end = .; . += 0x4000; stack_top = .; }
}
