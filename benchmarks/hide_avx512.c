/* Hides AVX-512 from every library in a process, so that each picks its AVX2 code. Some have no switch for that.
 *
 *     cc -shared -fPIC benchmarks/hide_avx512.c -o /tmp/hide_avx512.so
 *     LD_PRELOAD=/tmp/hide_avx512.so python -m benchmarks.engine
 *
 * It needs Linux on a processor with the flag cpuid_fault, which turns the CPUID instruction into a signal.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (*(unsigned short *)registers[REG_RIP] != 0xa20f) { /* not CPUID, so a real fault */
        signal(SIGSEGV, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && subleaf == 0) { /* the bits of AVX-512's many parts, and of AMX */
        b &= ~0xdc230000;
        c &= ~0x00005842;
        d &= ~0x03c0010c;
    }
    if (leaf == 7 && subleaf == 1) { /* AVX-512's bfloat16, and AVX10 */
        a &= ~0x00000020;
        d &= ~0x00080000;
    }
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
        perror("cannot intercept CPUID");
        exit(1);
    }
}
