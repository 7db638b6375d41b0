/* A file is a magic string, two version bytes, the header's length, the header and the elements. The header is a Python
 * literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
#include "npy.h"

#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_BYTES = sizeof magic - 1,
    MAX_HEADER_BYTES = 10000, /* numpy.load()'s own limit */
    DATA_ALIGNMENT = 64,      /* as NumPy pads */
    MAX_WORD = 32,
};

static const struct {
    const char *code, *name;
    size_t size;
} types[NPY_TYPES] = {
    [NPY_BOOL] = {"b1", "bool", 1},       [NPY_INT32] = {"i4", "int32", 4},     [NPY_INT64] = {"i8", "int64", 8},
    [NPY_FLOAT16] = {"f2", "float16", 2}, [NPY_FLOAT32] = {"f4", "float32", 4}, [NPY_FLOAT64] = {"f8", "float64", 8},
};

const char *npy_type_name(npy_type type) { return types[type].name; }
size_t npy_type_size(npy_type type) { return types[type].size; }

int64_t npy_elements(const npy_array *array)
{
    int64_t count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        count *= array->shape[axis];
    return count;
}

static char host_byte_order(void) { return *(const char *)&(const uint16_t){1} ? '<' : '>'; }

typedef struct reader {
    const char *path;
    FILE *file;
    int64_t bytes_left;
    const char *cursor; /* in the header */
    bool fortran_order, foreign_bytes;
    npy_array *array;
} reader;

static outcome read_bytes(reader *self, void *into, size_t count, const char *part)
{
    if (fread(into, 1, count, self->file) == count) {
        self->bytes_left -= (int64_t)count;
        return DONE;
    }
    if (ferror(self->file))
        return FAIL("%s: %s", self->path, strerror(errno));
    return REFUSE("%s: truncated .npy file: it ends in its %s", self->path, part);
}

static outcome refuse_header(const reader *self, const char *expected)
{
    return REFUSE("%s: damaged .npy header: expected %s", self->path, expected);
}

static bool accept(reader *self, const char *token)
{
    self->cursor += strspn(self->cursor, " \t\r\n");
    const bool found = strncmp(self->cursor, token, strlen(token)) == 0;
    if (found)
        self->cursor += strlen(token);
    return found;
}

/* A quoted word of printable characters, so that it is safe to show in a message. */
static bool accept_word(reader *self, char word[MAX_WORD])
{
    if (!accept(self, "'") && !accept(self, "\""))
        return false;
    const char quote = self->cursor[-1];
    size_t length = 0;
    while (length + 1 < MAX_WORD && *self->cursor != quote && *self->cursor >= ' ' && *self->cursor <= '~')
        word[length++] = *self->cursor++;
    word[length] = '\0';
    return accept(self, (const char[]){quote, '\0'});
}

static outcome parse_descr(reader *self)
{
    char descr[MAX_WORD];
    if (accept(self, "["))
        return REFUSE("%s: holds records, not plain numbers", self->path);
    if (!accept_word(self, descr) || !descr[0] || !strchr("<>|=", descr[0]))
        return refuse_header(self, "a type such as '<f4'");

    self->foreign_bytes = strchr("<>", descr[0]) && descr[0] != host_byte_order();
    for (npy_type type = 0; type < NPY_TYPES; type++)
        if (strcmp(descr + 1, types[type].code) == 0) {
            self->array->type = type;
            return DONE;
        }
    return REFUSE("%s: its type '%s' is none of float16, float32, float64, int32, int64 and bool", self->path, descr);
}

static outcome parse_order(reader *self)
{
    self->fortran_order = accept(self, "True");
    return self->fortran_order || accept(self, "False") ? DONE : refuse_header(self, "True or False");
}

static outcome parse_shape(reader *self)
{
    npy_array *array = self->array;
    if (!accept(self, "("))
        return refuse_header(self, "a shape");
    for (bool more = true; !accept(self, ")"); more = accept(self, ",")) {
        if (array->rank == NPY_MAX_RANK)
            return REFUSE("%s: has more than %d axes", self->path, NPY_MAX_RANK);
        int64_t *length = &array->shape[array->rank++];
        if (!more || !scan_integer(&self->cursor, length) || *length < 0)
            return refuse_header(self, "a shape of whole numbers, none negative");
        accept(self, "L"); /* as Python 2 wrote them */
    }
    return DONE;
}

static outcome parse_header(reader *self, const char *end)
{
    struct {
        const char *key;
        outcome (*parse)(reader *);
        bool seen;
    } fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

    if (!accept(self, "{"))
        return refuse_header(self, "'{'");
    for (size_t parsed = 0; parsed < COUNT_OF(fields); parsed++) {
        char key[MAX_WORD];
        const bool has_key = (parsed == 0 || accept(self, ",")) && accept_word(self, key) && accept(self, ":");
        size_t i = 0;
        while (has_key && i < COUNT_OF(fields) && strcmp(key, fields[i].key) != 0)
            i++;
        if (!has_key || i == COUNT_OF(fields) || fields[i].seen)
            return refuse_header(self, "'descr', 'fortran_order' and 'shape', once each");
        fields[i].seen = true;
        TRY(fields[i].parse(self));
    }
    accept(self, ",");
    return accept(self, "}") && accept(self, "") && self->cursor == end ? DONE : refuse_header(self, "'}' at its end");
}

static outcome read_header(reader *self)
{
    unsigned char start[MAGIC_BYTES], version[2], length_bytes[4] = {0};
    TRY(read_bytes(self, start, sizeof start, "magic string"));
    if (memcmp(start, "PK", 2) == 0)
        return REFUSE("%s: a zip archive (.npz or .pt), not a .npy file: save each array with numpy.save", self->path);
    if (memcmp(start, magic, MAGIC_BYTES) != 0)
        return REFUSE("%s: not a .npy file: it lacks the magic string", self->path);

    TRY(read_bytes(self, version, sizeof version, "version"));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return REFUSE("%s: .npy version %d.%d is none of 1.0, 2.0 and 3.0", self->path, version[0], version[1]);

    TRY(read_bytes(self, length_bytes, version[0] == 1 ? 2 : 4, "header"));
    size_t length = 0;
    for (int i = 3; i >= 0; i--)
        length = length << 8 | length_bytes[i];
    if (length > MAX_HEADER_BYTES)
        return REFUSE("%s: its .npy header claims %zu bytes; the limit is %d", self->path, length, MAX_HEADER_BYTES);

    char header[MAX_HEADER_BYTES + 1] = "";
    TRY(read_bytes(self, header, length, "header"));
    self->cursor = header;
    const outcome result = parse_header(self, header + length);
    self->cursor = NULL;
    return result;
}

static outcome check_data_size(const reader *self)
{
    const npy_array *array = self->array;
    const int64_t size = (int64_t)npy_type_size(array->type);
    /* Empty axes count as 1 here, so that no product of the others can overflow later. */
    int64_t extent = size;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] && __builtin_mul_overflow(extent, array->shape[axis], &extent))
            return REFUSE("%s: damaged .npy header: its shape is too large for any file", self->path);

    const int64_t bytes = npy_elements(array) * size;
    if (bytes == self->bytes_left)
        return DONE;
    return REFUSE("%s: %s .npy file: its shape and type take %" PRId64 " bytes, but %" PRId64 " follow the header",
                  self->path, bytes > self->bytes_left ? "truncated" : "damaged", bytes, self->bytes_left);
}

static void swap_bytes(unsigned char *element, int64_t count, size_t size)
{
    for (; count > 0; count--, element += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            const unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
}

static outcome reorder_from_fortran(npy_array *array)
{
    const int64_t count = npy_elements(array), size = (int64_t)npy_type_size(array->type);
    const char *source = array->data;
    char *ordered = allocate(count, (size_t)size);
    if (!ordered)
        return FAILED;

    for (int64_t to = 0; to < count; to++) {
        /* The same indices, as digits in the opposite order. */
        int64_t from = 0, rest = to;
        for (int axis = array->rank - 1; axis >= 0; axis--) {
            from = from * array->shape[axis] + rest % array->shape[axis];
            rest /= array->shape[axis];
        }
        memcpy(ordered + to * size, source + from * size, (size_t)size);
    }
    free(array->data);
    array->data = ordered;
    return DONE;
}

static outcome read_array(reader *self)
{
    TRY(read_header(self));
    TRY(check_data_size(self));

    npy_array *array = self->array;
    array->data = allocate(self->bytes_left, 1);
    if (!array->data)
        return FAILED;
    TRY(read_bytes(self, array->data, (size_t)self->bytes_left, "data"));
    if (self->foreign_bytes)
        swap_bytes(array->data, npy_elements(array), npy_type_size(array->type));
    return self->fortran_order ? reorder_from_fortran(array) : DONE;
}

outcome npy_read(const char *path, npy_array *array)
{
    *array = (npy_array){0};
    /* Only a regular file has a size to hold the header against, and opening a pipe could wait for ever. */
    struct stat facts;
    if (stat(path, &facts) != 0)
        return REFUSE("%s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return REFUSE("%s: not a regular file", path);

    reader self = {.path = path, .file = fopen(path, "rb"), .bytes_left = facts.st_size, .array = array};
    if (!self.file)
        return REFUSE("%s: %s", path, strerror(errno));
    const outcome result = read_array(&self);
    fclose(self.file);
    return result;
}

void npy_free(npy_array *array)
{
    free(array->data);
    array->data = NULL;
}

void npy_write(FILE *file, const npy_array *array)
{
    enum { PREFIX_BYTES = MAGIC_BYTES + 4, LONGEST_AXIS = sizeof "9223372036854775807, " };
    char header[DATA_ALIGNMENT + NPY_MAX_RANK * LONGEST_AXIS];
    size_t used = (size_t)snprintf(header, sizeof header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                                   host_byte_order(), types[array->type].code);
    for (int axis = 0; axis < array->rank; axis++)
        used += (size_t)snprintf(header + used, sizeof header - used, "%" PRId64 ", ", array->shape[axis]);
    used += (size_t)snprintf(header + used, sizeof header - used, ")}");

    const int length = (PREFIX_BYTES + (int)used) / DATA_ALIGNMENT * DATA_ALIGNMENT + DATA_ALIGNMENT - PREFIX_BYTES;
    fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xff, length >> 8, length - 1, header);
    fwrite(array->data, npy_type_size(array->type), (size_t)npy_elements(array), file);
}
