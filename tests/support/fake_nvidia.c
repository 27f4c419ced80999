/* libcuda and libnvidia-ml for a machine with three cards, which NVML and CUDA number in different orders.
   The files in the folder $FAKE_NVIDIA switch faults on. Signatures, units and codes are those of NVIDIA's headers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NO_DEVICE = 100 };
typedef unsigned long long big;
typedef struct { const char *name, *uuid; int watts, percent, mebibytes, is_instance; } Card;

static Card cards[] = {
    {"Small", "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", 100, 25, 1000, 0},
    {"Large", "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb", 300, 75, 3000, 0},
    {"Split", "GPU-cccccccc-cccc-cccc-cccc-cccccccccccc", 500, 99, 5000, 0},
    {"Split MIG 1g", "MIG-dddddddd-dddd-dddd-dddd-dddddddddddd", 0, 0, 700, 1},
};
static Card *visible[4];
static int visible_count;

static int has(const char *fault) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_NVIDIA"), fault);
    return access(path, F_OK) == 0;
}

int cuInit(unsigned flags) {
    Card *fastest_first[] = {&cards[1], &cards[0]};
    const char *order = getenv("CUDA_DEVICE_ORDER");
    int by_bus = order && !strcmp(order, "PCI_BUS_ID");
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    char *list = strdup(chosen ? chosen : "0,1");
    visible_count = 0;
    for (char *word = strtok(list, ","); word; word = strtok(NULL, ","))
        for (int i = 0; i < 4; i++)
            if (!strcmp(word, cards[i].uuid)) visible[visible_count++] = &cards[i];
            else if (i < 2 && word[0] == '0' + i) visible[visible_count++] = by_bus ? &cards[i] : fastest_first[i];
    return has("broken") ? 999 : visible_count ? SUCCESS : NO_DEVICE;
}
int cuDeviceGetCount(int *count) { *count = visible_count; return SUCCESS; }
int cuDeviceGet(int *device, int index) { *device = index; return SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "%s", visible[device]->name); return SUCCESS; }
int cuDeviceGetUuid_v2(char *bytes, int device) {
    memset(bytes, 0x11 * (visible[device]->uuid[4] - 'a' + 10), 16);
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) { *card = &cards[index]; return index < 3 ? SUCCESS : NO_PERMISSION; }
int nvmlDeviceGetName(Card *card, char *name, unsigned size) { snprintf(name, size, "%s", card->name); return SUCCESS; }
int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    for (int i = 0; i < 4; i++)
        if (!strcmp(uuid, cards[i].uuid)) return *card = &cards[i], SUCCESS;
    return NOT_FOUND;
}
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Card *instance, Card **card) { *card = &cards[2]; return SUCCESS; }
int nvmlDeviceGetTotalEnergyConsumption(Card *card, big *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = card->watts * (now.tv_sec * 1000ULL + now.tv_nsec / 50000000 * 50); /* in steps of 50 ms */
    return has("old") || card->is_instance ? NOT_SUPPORTED : SUCCESS;
}
int nvmlDeviceGetUtilizationRates(Card *card, unsigned *percent) { percent[0] = card->percent; percent[1] = 1; return SUCCESS; }
int nvmlDeviceGetMemoryInfo_v2(Card *card, struct { unsigned version; big total, reserved, free, used; } *bytes) {
    bytes->used = (big)card->mebibytes << 20;
    return SUCCESS;
}
int nvmlDeviceGetClockInfo(Card *card, int which, unsigned *megahertz) {
    *megahertz = (unsigned[]){1111, 1400, 5000, 999}[which];
    return card->is_instance ? NOT_SUPPORTED : SUCCESS;
}
/* An old driver answers only the calls that CUDA 14 drops, and a new one only their successors. */
int nvmlDeviceGetTemperature(Card *card, int sensor, unsigned *celsius) { *celsius = 60; return has("old") ? SUCCESS : NOT_FOUND; }
int nvmlDeviceGetTemperatureV(Card *card, struct { unsigned version, sensor; int celsius; } *reading) {
    reading->celsius = 60;
    return has("old") ? NOT_FOUND : SUCCESS;
}
static big event_reasons(void) { return has("hot") ? 0x20 : 0x03; /* or idle, with clocks set by hand */ }
int nvmlDeviceGetCurrentClocksThrottleReasons(Card *card, big *reasons) { *reasons = event_reasons(); return has("old") ? SUCCESS : NOT_FOUND; }
int nvmlDeviceGetCurrentClocksEventReasons(Card *card, big *reasons) { *reasons = event_reasons(); return has("old") ? NOT_FOUND : SUCCESS; }
int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, unsigned *first_pid) {
    *count = has("shared") && card == &cards[1];
    if (*count && !first_pid) return INSUFFICIENT_SIZE;
    if (*count) *first_pid = 4242;
    return SUCCESS;
}
