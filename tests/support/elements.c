#include "elements.h"

#include <check.h>
#include <math.h>

static const double least_f16 = 0x1p-24;

double rounding_of(far_type type) { return type == FAR_F32 ? 0x1p-24 : type == FAR_F16 ? 0x1p-11 : 0x1p-8; }

double clipped(double x, double clip) { return clip > 0 && fabs(x) > clip ? copysign(clip, x) : x; }

void expect_element(const char *label, const test_array *array, int64_t index, double expected, double slack)
{
    const far_type type = array->tensor.type;
    const double got = array->values[index];
    const double bound = slack + rounding_of(type) * fabs(expected) + (type == FAR_F16 ? least_f16 : 0);
    if (isnan(expected) ? !isnan(got) : !(fabs(got - expected) <= bound))
        ck_abort_msg("%s: %s has %.8g at %s, not %.8g", label, array->name, got, array_place(array, (size_t)index),
                     expected);
}
