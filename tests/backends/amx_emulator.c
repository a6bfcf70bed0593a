/* Runs AMX's instructions on x86-64 Linux, each when the processor reports it as illegal.
 *
 * It ends the process wherever real hardware or Linux would. AMX_EMULATOR=refuse withholds the
 * permission, and AMX_EMULATOR=wrong spoils the sums.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define REQUIRE(rule) \
    if (!(rule)) fprintf(stderr, "AMX fault: %s\n", #rule), abort()

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

static __thread struct {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t bytes[16];
        uint8_t rows[16];
    } config;
    uint8_t tiles[8][16][64];
} state;

_Atomic int multiplications, configured_threads, requests;
static int is_permitted;

static int is_mode(const char *name) {
    const char *mode = getenv("AMX_EMULATOR");
    return mode && !strcmp(mode, name);
}

/* Stands in for the C library's where this is preloaded. */
long call_system(long, long, long, long, long, long, long) __asm__("syscall");
long call_system(long number, long a, long b, long c, long d, long e, long f) {
    if (number != SYS_arch_prctl || a != 0x1023)
        return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
    requests++;
    if (b != 18 || is_mode("refuse")) return -1;
    is_permitted = 1;
    return 0;
}

static void release(void) {
    configured_threads -= state.config.palette;
    memset(&state, 0, sizeof state);
}

static void configure(const void *address) {
    release();
    memcpy(&state.config, address, 64);
    REQUIRE(state.config.palette == 1 && state.config.start_row == 0);
    for (int n = 0; n < 14; n++) REQUIRE(state.config.reserved[n] == 0);
    for (int n = 0; n < 16; n++) {
        int rows = state.config.rows[n], bytes = state.config.bytes[n];
        REQUIRE(rows <= (n < 8 ? 16 : 0) && bytes <= 64 && !rows == !bytes);
    }
    configured_threads++;
}

static int usable(int tile) {
    REQUIRE(is_permitted);
    REQUIRE(tile < 8 && state.config.rows[tile] && state.config.bytes[tile] % 4 == 0);
    return tile;
}

static void move(int tile, uint8_t *address, int64_t stride, int loads) {
    for (int row = 0; row < state.config.rows[tile]; row++, address += stride) {
        uint8_t *cells = state.tiles[tile][row];
        memcpy(loads ? cells : address, loads ? address : cells, state.config.bytes[tile]);
    }
}

/* tdpbusd: `a` is unsigned and `b` is signed. */
static void multiply(int c, int a, int b) {
    const uint8_t *rows = state.config.rows;
    const uint16_t *bytes = state.config.bytes;
    uint32_t error = is_mode("wrong");
    REQUIRE(a != b && b != c && c != a);
    REQUIRE(rows[c] == rows[a] && bytes[c] == bytes[b] && bytes[a] == 4 * rows[b]);
    for (int row = 0; row < rows[c]; row++)
        for (int column = 0; column < bytes[c]; column += 4) {
            uint32_t sum;
            memcpy(&sum, &state.tiles[c][row][column], 4);
            for (int k = 0; k < bytes[a]; k++)
                sum += state.tiles[a][row][k] * (int8_t)state.tiles[b][k / 4][column + k % 4];
            sum += error;
            memcpy(&state.tiles[c][row][column], &sum, 4);
        }
    multiplications++;
}

static void emulate(int signal, siginfo_t *details, void *context) {
    static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *code = (const uint8_t *)registers[REG_RIP], *next = code + 5;
    REQUIRE(code[0] == 0xC4 && (code[1] & 31) == 2 && !(code[2] & 0x84)); /* VEX.128.0F38.W0 */
    int high = ~code[1] >> 5, third = ~code[2] >> 3 & 15, prefix = code[2] & 3, opcode = code[3];
    int mod = code[4] >> 6, first = (code[4] >> 3 & 7) | (high & 4) << 1, second = code[4] & 7;
    int index = 4; /* which stands for none */
    int64_t stride = 0;
    uint8_t *address = NULL;
    if (mod != 3 && second == 4) {
        int sib = *next++;
        second = sib & 7, index = (sib >> 3 & 7) | (high & 2) << 2;
        if (index != 4) stride = (uint64_t)registers[places[index]] << (sib >> 6);
    }
    REQUIRE(mod != 0 || second != 5); /* no kernel uses an address without a base register */
    second |= (high & 1) << 3;
    if (mod != 3) {
        int32_t displacement = 0;
        if (mod == 1) displacement = (int8_t)*next++;
        if (mod == 2) memcpy(&displacement, next, 4), next += 4;
        address = (uint8_t *)registers[places[second]] + displacement;
    }

    REQUIRE(opcode == 0x5E || third == 0);
    if (opcode == 0x49 && prefix == NO_PREFIX && first == 0 && mod != 3)
        configure(address + stride);
    else if (opcode == 0x49 && prefix == NO_PREFIX && code[4] == 0xC0)
        release();
    else if (opcode == 0x49 && prefix == PREFIX_F2 && mod == 3 && second == 0)
        memset(state.tiles[usable(first)], 0, sizeof state.tiles[0]);
    else if (opcode == 0x4B && (prefix == PREFIX_F2 || prefix == PREFIX_F3) && index != 4)
        move(usable(first), address, stride, prefix == PREFIX_F2);
    else if (opcode == 0x5E && prefix == PREFIX_66 && mod == 3)
        multiply(usable(first), usable(second), usable(third));
    else
        REQUIRE(!"a known instruction");
    registers[REG_RIP] = (greg_t)next;
}

static struct sigaction previous;

__attribute__((constructor)) void start(void) {
    struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, &previous);
}

void stop(void) { sigaction(SIGILL, &previous, NULL); }
