/* Usage: isolate_runtime ELF_FILE...
 *
 * Edits programs and shared libraries in place, so that they bind only to the copy of GCC's C++
 * runtime that is edited with them. A process can then hold that copy and the host's, however old.
 *
 * Another file name is not enough for that. The loader takes a symbol from the first library that
 * has its name and version, so the host's runtime would supply the old symbols and the copy the new
 * ones. This program therefore renames the runtime's symbol versions. It also makes unique symbols
 * weak, since the loader shares those throughout a process by name alone. */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *path;
    char *bytes;
    size_t size;
} elf_file;

/* A new name has the length of the old one, so that nothing in the file moves. */
static const char *const renamed_prefixes[][2] = {
    {"GLIBCXX_", "YOKECXX_"}, {"CXXABI_", "YOKABI_"}, {"GCC_", "YKG_"}};

static void *range_at(const elf_file *file, size_t offset, size_t size) {
    if (offset > file->size || size > file->size - offset)
        errx(1, "%s is cut short, or is not an ELF file", file->path);
    return file->bytes + offset;
}

static const Elf64_Shdr *section_at(const elf_file *file, size_t index) {
    const Elf64_Ehdr *header = range_at(file, 0, sizeof *header);
    return range_at(file, header->e_shoff + index * sizeof(Elf64_Shdr), sizeof(Elf64_Shdr));
}

/* The hash function of the System V ABI, by which the loader compares versions. */
static Elf64_Word hash_of(const char *name) {
    uint32_t hash = 0;
    for (; *name != '\0'; name++) {
        hash = (hash << 4) + (unsigned char)*name;
        hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    return hash;
}

/* Renames one of a section's versions if it is the runtime's, and returns the hash of its name. */
static Elf64_Word rename_version(const elf_file *file, const Elf64_Shdr *section, size_t offset) {
    const Elf64_Shdr *table = section_at(file, section->sh_link);
    char *strings = range_at(file, table->sh_offset, table->sh_size);
    if (offset >= table->sh_size || strings[table->sh_size - 1] != '\0')
        errx(1, "%s has a version without a name", file->path);
    for (size_t i = 0; i < sizeof renamed_prefixes / sizeof *renamed_prefixes; i++) {
        const size_t length = strlen(renamed_prefixes[i][0]);
        if (strncmp(strings + offset, renamed_prefixes[i][0], length) == 0)
            memcpy(strings + offset, renamed_prefixes[i][1], length);
    }
    return hash_of(strings + offset);
}

static void rename_defined_versions(const elf_file *file, const Elf64_Shdr *section) {
    for (size_t i = 0, offset = section->sh_offset; i < section->sh_info; i++) {
        Elf64_Verdef *version = range_at(file, offset, sizeof *version);
        const Elf64_Verdaux *name = range_at(file, offset + version->vd_aux, sizeof *name);
        version->vd_hash = rename_version(file, section, name->vda_name);
        offset += version->vd_next;
    }
}

static void rename_needed_versions(const elf_file *file, const Elf64_Shdr *section) {
    for (size_t i = 0, offset = section->sh_offset; i < section->sh_info; i++) {
        const Elf64_Verneed *library = range_at(file, offset, sizeof *library);
        for (size_t j = 0, inner = offset + library->vn_aux; j < library->vn_cnt; j++) {
            Elf64_Vernaux *version = range_at(file, inner, sizeof *version);
            version->vna_hash = rename_version(file, section, version->vna_name);
            inner += version->vna_next;
        }
        offset += library->vn_next;
    }
}

static void weaken_unique_symbols(const elf_file *file, const Elf64_Shdr *section) {
    Elf64_Sym *symbols = range_at(file, section->sh_offset, section->sh_size);
    for (size_t i = 0; i < section->sh_size / sizeof *symbols; i++)
        if (ELF64_ST_BIND(symbols[i].st_info) == STB_GNU_UNIQUE)
            symbols[i].st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbols[i].st_info));
}

static void isolate(const char *path) {
    struct stat status;
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0) err(1, "cannot open %s", path);
    elf_file file = {.path = path, .size = (size_t)status.st_size};
    file.bytes = mmap(NULL, file.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file.bytes == MAP_FAILED) err(1, "cannot map %s", path);
    const Elf64_Ehdr *header = range_at(&file, 0, sizeof *header);
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        header->e_shnum == 0)
        errx(1, "%s is not a 64-bit ELF file with section headers", path);
    for (size_t i = 0; i < header->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(&file, i);
        if (section->sh_type == SHT_GNU_verdef) rename_defined_versions(&file, section);
        if (section->sh_type == SHT_GNU_verneed) rename_needed_versions(&file, section);
        if (section->sh_type == SHT_DYNSYM) weaken_unique_symbols(&file, section);
    }
    if (munmap(file.bytes, file.size) != 0 || close(fd) != 0) err(1, "cannot write %s", path);
}

int main(int argc, char **argv) {
    if (argc < 2) errx(2, "usage: isolate_runtime ELF_FILE...");
    for (int i = 1; i < argc; i++) isolate(argv[i]);
    return 0;
}
