/* Which of the library's variants runs. Like all of the runtime, this is built for the plainest
 * processor. */
#include <stdio.h>
#include <string.h>

#include "runtime/call.h"

#ifdef __x86_64__
#include <cpuid.h>

static unsigned if_set(unsigned bits, int bit, unsigned feature) {
    return bits >> bit & 1 ? feature : 0;
}

/* The bits go by number, since older compilers lack names for some. */
static unsigned own_features(void) {
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_AVX)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if ((saved_registers & 0x6) != 0x6) return 0;
    unsigned found = if_set(c, 12, OW_HAS_FMA) | if_set(c, 29, OW_HAS_F16C);
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return found;
    found |= if_set(b, 5, OW_HAS_AVX2);
    if ((saved_registers & 0xe0) == 0xe0)
        found |= if_set(b, 16, OW_HAS_AVX512F) | if_set(b, 17, OW_HAS_AVX512DQ) |
                 if_set(b, 30, OW_HAS_AVX512BW) | if_set(b, 31, OW_HAS_AVX512VL) |
                 if_set(c, 11, OW_HAS_AVX512VNNI);
    unsigned last_subleaf = a;
    if (last_subleaf >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d))
        found |= if_set(a, 4, OW_HAS_AVXVNNI);
    return found;
}
#elif defined(__APPLE__)
static unsigned own_features(void) { return OW_HAS_DOTPROD; }
#elif defined(__aarch64__)
#include <sys/auxv.h>

static unsigned own_features(void) {
    const int hwcap_asimddp = 20;
    return getauxval(AT_HWCAP) >> hwcap_asimddp & 1 ? OW_HAS_DOTPROD : 0;
}
#elif defined(__s390x__)
#include <sys/auxv.h>

static unsigned own_features(void) {
    const int hwcap_vxrs_ext = 13;
    return getauxval(AT_HWCAP) >> hwcap_vxrs_ext & 1 ? OW_HAS_VXE : 0;
}
#else
static unsigned own_features(void) { return 0; }
#endif

static const ow_variant *chosen;
static char objection[400];

/* Capitals, spaces, hyphens and underscores do not count. */
static bool spells(const char *typed, const char *name) {
    for (; *typed; typed++) {
        char letter = *typed >= 'A' && *typed <= 'Z' ? *typed - 'A' + 'a' : *typed;
        if (!strchr(" -_", letter) && letter != *name++) return false;
    }
    return !*name;
}

/* The best variant that the user allows, or NULL if the setting names none. */
static const ow_variant *cap(void) {
    const char *setting = getenv("ONNXWRIGHT_CPU");
    if (!setting || spells(setting, "") || spells(setting, "native")) return ow_model.variants;
    for (const ow_variant *each = ow_model.variants; each->name; each++)
        if (spells(setting, each->name)) return each;
    return NULL;
}

static void refuse_setting(void) {
    strcpy(objection, "$ONNXWRIGHT_CPU has to be one of these: native");
    for (const ow_variant *each = ow_model.variants; each->name; each++)
        strcat(strcat(objection, ", "), each->name);
    strcat(objection, ".");
}

static void choose(void) {
    const ow_variant *allowed = cap(), *best_here = NULL, *least_built = NULL, *capped = NULL;
    if (!allowed) {
        refuse_setting();
        return;
    }
    unsigned features = own_features();
    for (const ow_variant *each = ow_model.variants; each->name && !chosen; each++) {
        bool runs = !(each->features & ~features);
        if (runs && !best_here) best_here = each;
        if (each->graph) least_built = each;
        if (runs && each->graph) *(each < allowed ? &capped : &chosen) = each;
    }
    if (chosen) return;
    if (capped)
        snprintf(objection, sizeof objection,
                 "The library needs %s, which $ONNXWRIGHT_CPU rules out."
                 " Unset that, or compile the model with --cpu %s.",
                 capped->title, allowed->name);
    else
        snprintf(objection, sizeof objection,
                 "The library needs %s, which this processor lacks."
                 " Compile the model with --cpu %s.",
                 least_built->title, best_here->name);
}

const ow_variant *ow_chosen_variant(void) {
    static atomic_flag lock = ATOMIC_FLAG_INIT;
    static atomic_bool is_settled;
    if (is_settled) return chosen;
    ow_lock(&lock);
    if (!is_settled) choose();
    is_settled = true;
    atomic_flag_clear(&lock);
    return chosen;
}

const char *ow_processor_objection(void) { return ow_chosen_variant() ? NULL : objection; }
