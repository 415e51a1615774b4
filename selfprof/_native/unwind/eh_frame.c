#include "unwind/eh_frame.h"

enum {
    PE_ABSOLUTE = 0x00,
    PE_ULEB = 0x01,
    PE_UDATA2 = 0x02,
    PE_UDATA4 = 0x03,
    PE_UDATA8 = 0x04,
    PE_SLEB = 0x09,
    PE_SDATA2 = 0x0a,
    PE_SDATA4 = 0x0b,
    PE_SDATA8 = 0x0c,
    PE_FORMAT = 0x0f,
    PE_PC_RELATIVE = 0x10,
    PE_DATA_RELATIVE = 0x30,
    PE_OMIT = 0xff,

    MAX_AUGMENTATION = 8,
    TABLE_ENTRY_SIZE = 8,
};

static uint64_t read_encoded(struct cfi_reader *reader, uint8_t encoding) {
    switch (encoding & PE_FORMAT) {
    case PE_ULEB:
        return cfi_uleb(reader);
    case PE_SLEB:
        return (uint64_t)cfi_sleb(reader);
    case PE_UDATA2:
        return cfi_unsigned(reader, 2);
    case PE_SDATA2:
        return (uint64_t)cfi_signed(reader, 2);
    case PE_UDATA4:
        return cfi_unsigned(reader, 4);
    case PE_SDATA4:
        return (uint64_t)cfi_signed(reader, 4);
    case PE_ABSOLUTE:
    case PE_UDATA8:
    case PE_SDATA8:
        return cfi_unsigned(reader, 8);
    default:
        cfi_fail(reader, CFI_MALFORMED);
        return 0;
    }
}

uintptr_t eh_frame_code_pointer(struct cfi_reader *reader, const struct fde *fde) {
    uintptr_t base = fde->absolute_base;
    if ((fde->pointer_encoding & ~PE_FORMAT) == PE_PC_RELATIVE)
        base = fde->relative_base + reader->at;
    else if (fde->pointer_encoding & ~PE_FORMAT)
        cfi_fail(reader, CFI_MALFORMED);
    return base + read_encoded(reader, fde->pointer_encoding);
}

/* Confines the reader to the entry. Returns the position of its CIE, or 0 if it is one. */
static uintptr_t enter(struct cfi_reader *reader, const struct frame_index *index,
                       uintptr_t position) {
    cfi_seek(reader, position, UINTPTR_MAX);
    uint64_t length = cfi_unsigned(reader, 4);
    bool wide = length == UINT32_MAX;
    if (wide)
        length = cfi_unsigned(reader, 8);
    uintptr_t body = reader->at;
    cfi_skip(reader, length);
    cfi_seek(reader, body, reader->at);
    if (index && index->is_debug_frame) {
        int64_t offset = cfi_signed(reader, wide ? 8 : 4);
        return offset == -1 ? 0 : (uintptr_t)index->data + (uintptr_t)offset;
    }
    uint64_t distance = cfi_unsigned(reader, 4);
    return distance == 0 ? 0 : body - distance;
}

/* The letters are packed with the first one lowest. */
static void decode_augmentation(struct cfi_reader *reader, uint64_t letters, struct fde *fde) {
    uint64_t size = cfi_uleb(reader);
    uintptr_t data = reader->at;
    for (; letters; letters >>= 8) {
        char letter = (char)letters;
        if (letter == 'R')
            fde->pointer_encoding = cfi_byte(reader);
        else if (letter == 'P')
            read_encoded(reader, cfi_byte(reader));
        else if (letter == 'L')
            cfi_byte(reader);
        else if (letter == 'S')
            fde->is_signal_frame = true;
        else if (letter != 'B' && letter != 'G') /* aarch64's signing key and tagged stack */
            cfi_fail(reader, CFI_MALFORMED);
    }
    reader->at = data;
    cfi_skip(reader, size);
}

static void decode_cie(struct cfi_reader *reader, struct fde *fde) {
    uint8_t version = cfi_byte(reader);
    uint64_t letters = 0;
    for (unsigned i = 0, letter; (letter = cfi_byte(reader)) != 0; i++) {
        if (i == MAX_AUGMENTATION)
            cfi_fail(reader, CFI_MALFORMED);
        else
            letters |= (uint64_t)letter << 8 * i;
    }
    /* Version 4 adds the sizes of an address and of a segment selector. */
    if (version == 4 ? cfi_unsigned(reader, 2) != sizeof(uintptr_t) : version != 1 && version != 3)
        cfi_fail(reader, CFI_MALFORMED);
    fde->code_factor = cfi_uleb(reader);
    fde->data_factor = (uint64_t)cfi_sleb(reader);
    fde->return_column = version == 1 ? cfi_byte(reader) : cfi_uleb(reader);
    fde->has_augmentation = (char)letters == 'z';
    if (fde->has_augmentation)
        decode_augmentation(reader, letters >> 8, fde);
    else if (letters == 'S')
        fde->is_signal_frame = true;
    else if (letters)
        cfi_fail(reader, CFI_MALFORMED);
    fde->cie_program = reader->at;
    fde->cie_end = reader->end;
}

enum cfi_status eh_frame_decode(struct cfi_reader *reader, const struct frame_index *index,
                                uintptr_t position, struct fde *fde) {
    *fde = (struct fde){0};
    if (index) {
        fde->absolute_base = index->bias;
        fde->relative_base = index->address - (uintptr_t)index->data;
    }
    uintptr_t cie = enter(reader, index, position), fields = reader->at;
    if (reader->status != CFI_OK)
        return reader->status;
    fde->program_end = reader->end;
    if (cie == 0)
        return CFI_MISSING;
    if (enter(reader, index, cie) != 0)
        cfi_fail(reader, CFI_MALFORMED);
    decode_cie(reader, fde);

    cfi_seek(reader, fields, fde->program_end);
    fde->start = eh_frame_code_pointer(reader, fde);
    fde->end = fde->start + read_encoded(reader, fde->pointer_encoding);
    if (fde->has_augmentation)
        cfi_skip(reader, cfi_uleb(reader));
    fde->program = reader->at;
    return reader->status;
}

/* The number of entries in the module's search table, at which the reader is left. */
static uint32_t open_table(struct cfi_reader *reader, const struct module *module) {
    cfi_open_mapped(reader, !module->permanent);
    if (!module->eh_frame_hdr)
        return 0;
    cfi_seek(reader, module->eh_frame_hdr, UINTPTR_MAX);
    uint8_t version = cfi_byte(reader), section_encoding = cfi_byte(reader);
    uint8_t count_encoding = cfi_byte(reader), table_encoding = cfi_byte(reader);
    if (version != 1 || count_encoding == PE_OMIT ||
        table_encoding != (PE_DATA_RELATIVE | PE_SDATA4))
        return 0;
    read_encoded(reader, section_encoding);
    return (uint32_t)read_encoded(reader, count_encoding);
}

bool eh_frame_has_table(struct cfi_reader *reader, const struct module *module) {
    return open_table(reader, module) > 0;
}

/* Both searches give the position of the last FDE that starts at or before the address, or 0. */
static uintptr_t search_table(struct cfi_reader *reader, const struct module *module,
                              uintptr_t address) {
    size_t low = 0, high = open_table(reader, module);
    uintptr_t table = reader->at, position = 0;
    while (low < high && reader->status == CFI_OK) {
        size_t middle = (low + high) / 2;
        reader->at = table + middle * TABLE_ENTRY_SIZE;
        if (module->eh_frame_hdr + (uintptr_t)cfi_signed(reader, 4) <= address) {
            position = module->eh_frame_hdr + (uintptr_t)cfi_signed(reader, 4);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return position;
}

static uintptr_t search_index(const struct frame_index *index, uintptr_t address) {
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (index->entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? (uintptr_t)index->data + index->entries[low - 1].offset : 0;
}

static enum cfi_status decode_covering(struct cfi_reader *reader, const struct frame_index *index,
                                       uintptr_t position, uintptr_t address, struct fde *fde) {
    if (reader->status != CFI_OK)
        return reader->status;
    enum cfi_status status = position ? eh_frame_decode(reader, index, position, fde) : CFI_MISSING;
    return status == CFI_OK && (address < fde->start || address >= fde->end) ? CFI_MISSING : status;
}

enum cfi_status eh_frame_find(struct cfi_reader *reader, const struct module *module,
                              const struct frame_index *index, uintptr_t address, struct fde *fde) {
    fde->end = 0;
    uintptr_t position = search_table(reader, module, address);
    enum cfi_status status = decode_covering(reader, NULL, position, address, fde);
    for (; index && status == CFI_MISSING; index = index->next) {
        cfi_open_buffer(reader, index->data, index->size);
        status = decode_covering(reader, index, search_index(index, address), address, fde);
    }
    return status;
}
