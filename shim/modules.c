#include "modules.h"

#include <string.h>

#define VERSION_IS_HIDDEN 0x8000

struct visitor {
    bool (*visit)(const struct shim_module *module, void *context);
    void *context;
};

static int visit_one(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    const struct visitor *visitor = argument;
    struct shim_module module = {.path = info->dlpi_name, .base = info->dlpi_addr, .start = UINTPTR_MAX};
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; ++segment) {
        const uintptr_t start = module.base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC) module.dynamic = (const ElfW(Dyn) *)start;
        if (segment->p_type != PT_LOAD) continue;
        if (start < module.start) module.start = start;
        if (end > module.end) module.end = end;
    }
    return module.dynamic && !visitor->visit(&module, visitor->context);
}

void shim_visit_modules(bool (*visit)(const struct shim_module *module, void *context), void *context) {
    dl_iterate_phdr(visit_one, &(struct visitor){visit, context});
}

static int read_unload_count(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(uint64_t *)count = info->dlpi_subs;
    return 1;
}

uint64_t shim_unload_count(void) {
    uint64_t count = 0;
    dl_iterate_phdr(read_unload_count, &count);
    return count;
}

static const ElfW(Dyn) *find_tag(const ElfW(Dyn) *entry, ElfW(Sxword) tag) {
    while (entry->d_tag != tag && entry->d_tag != DT_NULL) ++entry;
    return entry->d_tag == tag ? entry : NULL;
}

/* The loader has relocated some of these addresses in place, and not others. */
static const void *table(const struct shim_module *module, ElfW(Sxword) tag) {
    const ElfW(Dyn) *entry = find_tag(module->dynamic, tag);
    if (!entry) return NULL;
    const uintptr_t address = entry->d_un.d_ptr;
    return (const void *)(address >= module->start && address < module->end ? address : module->base + address);
}

static const char *string(const struct shim_module *module, size_t offset) {
    return (const char *)table(module, DT_STRTAB) + offset;
}

/* The loader's rule: a definition without a version serves any reference, and so does a default one a reference
 * without a version. */
static bool has_version(const struct shim_module *module, uint32_t symbol, const char *version) {
    const ElfW(Versym) *indexes = table(module, DT_VERSYM);
    if (!indexes || indexes[symbol] <= VER_NDX_GLOBAL) return true;
    if (!version) return !(indexes[symbol] & VERSION_IS_HIDDEN);
    for (const char *at = table(module, DT_VERDEF); at;) {
        const ElfW(Verdef) *definition = (const void *)at;
        const ElfW(Verdaux) *name = (const void *)(at + definition->vd_aux);
        if (definition->vd_ndx == (indexes[symbol] & ~VERSION_IS_HIDDEN)) {
            return strcmp(string(module, name->vda_name), version) == 0;
        }
        at = definition->vd_next ? at + definition->vd_next : NULL;
    }
    return false;
}

struct span {
    uint32_t first, end;
};

/* The symbols that may have this name: its chain in a GNU hash table, or with the older kind of table all. */
static struct span symbols_to_search(const struct shim_module *module, const char *name) {
    const uint32_t *header = table(module, DT_GNU_HASH);
    if (!header) {
        header = table(module, DT_HASH);
        return (struct span){0, header ? header[1] : 0};
    }
    const uint32_t bucket_count = header[0], first_hashed = header[1], filter_words = header[2];
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + filter_words);
    const uint32_t *chains = buckets + bucket_count;
    uint32_t hash = 5381;
    while (*name) hash = hash * 33 + (unsigned char)*name++;
    const uint32_t first = bucket_count ? buckets[hash % bucket_count] : 0;
    if (first == 0) return (struct span){0, 0};
    uint32_t last = first;
    while (!(chains[last - first_hashed] & 1)) ++last;
    return (struct span){first, last + 1};
}

uintptr_t shim_module_function(const struct shim_module *module, const char *name, const char *version) {
    const ElfW(Sym) *symbols = table(module, DT_SYMTAB);
    const char *names = string(module, 0);
    const struct span span = symbols_to_search(module, name);
    for (uint32_t index = span.first; index < span.end; ++index) {
        const ElfW(Sym) *symbol = &symbols[index];
        if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
        if (strcmp(names + symbol->st_name, name) != 0 || !has_version(module, index, version)) continue;
        return module->base + symbol->st_value;
    }
    return 0;
}

bool shim_module_needs(const struct shim_module *module, const struct shim_module *library) {
    const ElfW(Dyn) *soname = find_tag(library->dynamic, DT_SONAME);
    const char *name = soname ? string(library, soname->d_un.d_val) : library->path;
    for (const ElfW(Dyn) *needed = module->dynamic; (needed = find_tag(needed, DT_NEEDED)); ++needed) {
        if (strcmp(basename(string(module, needed->d_un.d_val)), basename(name)) == 0) return true;
    }
    return false;
}
