/* Runs an exported model once on a board of QEMU's, and writes the file "results" by semihosting:
 * the status, the clock's ticks in the run and in a loop of known length, the bytes of stack, and
 * then each output's shape and elements. */
#include <string.h>

#include "inputs.h"
#include "model_src/ports.h"

enum { OPEN = 1, WRITE = 5, EXIT = 0x18, FINISHED = 0x20026, UNTOUCHED = 0x5a };
extern unsigned char stack_end[], stack_top[];
void start(void), run(void);

#ifdef __riscv
__asm__(".section .first, \"ax\"\n.global start\nstart: la sp, stack_top\nj run\n.text");

__attribute__((noinline)) static int host(int operation, const void *argument) {
    register int a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli x0, x0, 0x1f\nebreak\nsrai x0, x0, 7\n.option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

static uint32_t ticks(void) {
    uint32_t retired;
    __asm__ volatile(".option push\n.option arch, +zicsr\ncsrr %0, minstret\n.option pop" : "=r"(retired));
    return retired;
}

#define TICK_MASK 0xffffffff
#define SPIN(turns) __asm__ volatile("1: addi %0, %0, -1\nbnez %0, 1b" : "+r"(turns))
#else
static int host(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static volatile uint32_t *const systick = (void *)0xe000e010;
static uint32_t ticks(void) { return -systick[2]; }
static void fault(void) { host(EXIT, NULL); }

#define TICK_MASK 0xffffff
#define SPIN(turns) __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(turns) : : "cc")

void start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 = 0xf00000; /* Lets the FPU be used. */
#endif
    systick[1] = TICK_MASK;
    systick[0] = 5; /* Counts down, by the processor's clock. */
    run();
}

__attribute__((section(".first"), used)) static void *const vectors[] = {stack_top, start, fault, fault};
#endif

static void send(int file, const void *data, size_t bytes) {
    host(WRITE, (uintptr_t[]){(uintptr_t)file, (uintptr_t)data, bytes});
}

__attribute__((noinline)) void run(void) {
    static unsigned char arena[MODEL_ARENA_BYTES];
    static model_outputs outputs;
    static model_context *context;
    unsigned char *const here = __builtin_frame_address(0), *deepest = stack_end;
    for (volatile unsigned char *byte = stack_end; byte < here - 128;) *byte++ = UNTOUCHED;

    uint32_t turns = SPIN_INSTRUCTIONS / 2;
    const uint32_t first = ticks();
    SPIN(turns);
    uint32_t status = model_create(&context, arena, sizeof arena);
    const uint32_t second = ticks();
    if (!status) status = model_run(context, &inputs, &outputs);
    const uint32_t third = ticks();
    while (*deepest == UNTOUCHED) deepest++;

    const int file = host(OPEN, (uintptr_t[]){(uintptr_t)"results", 5, strlen("results")});
    const uint32_t facts[] = {status, (third - second) & TICK_MASK, (second - first) & TICK_MASK,
                              (uint32_t)(here - deepest)};
    send(file, facts, sizeof facts);
    for (const port *output = ports + INPUT_COUNT; output < ports + INPUT_COUNT + OUTPUT_COUNT; output++) {
        const int64_t *shape = (const void *)((char *)&outputs + output->shape);
        size_t bytes = (size_t)output->element_bytes;
        for (int axis = 0; axis < output->rank; axis++) bytes *= (size_t)shape[axis];
        send(file, shape, (size_t)output->rank * sizeof *shape);
        send(file, *(void **)((char *)&outputs + output->data), bytes);
    }
    host(EXIT, (void *)FINISHED);
}
