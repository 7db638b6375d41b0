/* The linker puts these in place of two steps that read no argument of the caller's. Known-answer checks would fail on
 * a driver that runs nothing, and keep the fuzzer off the tensor-core paths. Joining a kernel's files would take most
 * of its time. */
#include "engine/proof.h"
#include "engine/source.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(far_prove) __wrap_far_prove;
__typeof__(far_prove_by) __wrap_far_prove_by;
__typeof__(far_source_add) __wrap_far_source_add;

far_status __wrap_far_prove_by(far_context *context, far_kernel *kernel, const far_exercise *exercise)
{
    (void)context, (void)exercise;
    kernel->proven = true;
    return FAR_OK;
}

far_status __wrap_far_prove(far_context *context, far_kernel *kernel, const far_variant *variant)
{
    (void)variant;
    return __wrap_far_prove_by(context, kernel, NULL);
}

void __wrap_far_source_add(far_text *source, const char *const *names) { (void)source, (void)names; }
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
