/* Each draw is a statement of its own, or one of an initialiser's, which clang evaluates in order. */
#include "draw.h"

#include "driver.h"
#include "fuzz.h"

#include <float.h>
#include <math.h>
#include <string.h>

static struct input {
    const uint8_t *next, *end;
    cl_mem latest_buffer;
} input;

void draw_from(const uint8_t *data, size_t size) { input = (struct input){data, data + size}; }

uint8_t draw_byte(void) { return input.next < input.end ? *input.next++ : 0; }
bool draw_flag(void) { return draw_byte() & 1; }

static uint64_t draw_bits(void)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < sizeof bits; i++)
        bits |= (uint64_t)draw_byte() << 8 * i;
    return bits;
}

int64_t draw_integer(int64_t usual)
{
    const uint8_t choice = draw_byte();
    const uint64_t power = UINT64_C(1) << choice % 64;
    switch (choice / 32) {
    case 0:
        return usual;
    case 1:
        return choice == 63 ? (int64_t)draw_bits() : choice - 34;
    case 2:
    case 3:
        return (int64_t)power;
    case 4:
    case 5:
        return (int64_t)(power - 1);
    case 6:
        return (int64_t)((uint64_t)usual + choice % 32 - 16);
    default:
        return (int64_t)((uint64_t)usual << choice % 32);
    }
}

double draw_real(double usual)
{
    static const double odd[] = {0, -0.0, 1, -1, 0.5, 1e-300, FLT_MIN, FLT_MAX, DBL_MAX, INFINITY, -INFINITY, NAN, 1e9};
    const uint8_t choice = draw_byte();
    return choice < 128 ? usual : odd[choice % COUNT(odd)];
}

int draw_enum(int usual)
{
    const uint8_t choice = draw_byte();
    return choice < 128 ? usual : choice == UINT8_MAX ? INT32_MIN : choice % 13 - 1;
}

far_optional_int draw_optional_int(int64_t usual)
{
    return draw_flag() ? (far_optional_int){draw_integer(usual), !draw_flag()} : (far_optional_int){0};
}

far_optional_real draw_optional_real(double usual)
{
    return draw_flag() ? (far_optional_real){draw_real(usual), !draw_flag()} : (far_optional_real){0};
}

/* From the buffer's start to the end of the last element. A long double holds every size_t, and cannot overflow here.
 */
static long double reach_of(const far_tensor *tensor)
{
    static const int64_t packed[FAR_AXES];
    const bool is_packed = memcmp(tensor->strides, packed, sizeof packed) == 0;
    long double span = 1, elements = 1;
    for (int axis = FAR_DIM; axis >= 0; axis--) {
        span += ((long double)tensor->shape[axis] - 1) * (is_packed ? elements : (long double)tensor->strides[axis]);
        elements *= (long double)tensor->shape[axis];
    }
    return elements == 0 ? 0 : (long double)tensor->offset + span * (long double)far_type_bytes(tensor->type, 32) / 32;
}

bool lies_in_its_buffer(const far_tensor *tensor)
{
    size_t bytes = 0;
    if (tensor->buffer)
        clGetMemObjectInfo(tensor->buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    return reach_of(tensor) <= (long double)bytes;
}

static void bend(far_tensor *tensor)
{
    tensor->type = (far_type)draw_enum((int)tensor->type);
    tensor->offset = (uint64_t)draw_integer(0);
    for (int axis = 0; axis < FAR_AXES; axis++)
        tensor->shape[axis] = draw_integer(tensor->shape[axis]);
    if (!draw_flag())
        return;
    uint64_t packed = 1;
    for (int axis = FAR_DIM; axis >= 0; packed *= (uint64_t)tensor->shape[axis--])
        tensor->strides[axis] = draw_integer((int64_t)packed);
}

far_tensor draw_tensor(far_type type, const int64_t shape[FAR_AXES])
{
    enum { BENT = 128, BROADCAST = 240, NO_BUFFER = 250, SHARED, READ_ONLY, WRITE_ONLY, TOO_SHORT };
    static const long double largest_buffer = 0x1p62L;
    far_tensor tensor = {.type = type};
    memcpy(tensor.shape, shape, sizeof tensor.shape);
    const uint8_t choice = draw_byte();
    if (choice >= BROADCAST && choice < NO_BUFFER)
        tensor.strides[FAR_DIM] = 1;
    else if (choice >= BENT)
        bend(&tensor);

    const size_t bytes = (size_t)fminl(fmaxl(reach_of(&tensor) - (choice == TOO_SHORT), 1), largest_buffer);
    const cl_mem_flags flags = choice == READ_ONLY ? CL_MEM_READ_ONLY : choice == WRITE_ONLY ? CL_MEM_WRITE_ONLY : 0;
    if (choice != NO_BUFFER)
        tensor.buffer = input.latest_buffer = choice == SHARED ? input.latest_buffer : mock_buffer(flags, bytes);
    return tensor;
}

far_tensor draw_optional_tensor(far_type type, const int64_t shape[FAR_AXES])
{
    return draw_flag() ? draw_tensor(type, shape) : (far_tensor){0};
}

extents draw_extents(void)
{
    extents e = {.type = (far_type)draw_enum(FAR_F16)};
    e.k_type = (far_type)draw_enum((int)e.type);
    e.batch = draw_integer(1);
    e.heads = draw_integer(4);
    e.kv_heads = draw_integer(e.heads);
    e.queries = draw_integer(128);
    e.keys = draw_integer(e.queries);
    e.dim = draw_integer(64);
    e.v_dim = draw_integer(e.dim);
    return e;
}
