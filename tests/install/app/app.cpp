// An outside program in C++ that uses both libraries: a managed cache takes four tokens, whose values are 1 to 4.
#include <farattn/farattn.h>
#include <farattn/kv_cache.h>

#include <cmath>
#include <iostream>
#include <stdexcept>
#include <vector>

constexpr int64_t tokens = 4, dim = 64;

static void check(far_status status)
{
    if (status != FAR_OK)
        throw std::runtime_error(far_error_message());
}

static far_tensor upload(far_context *context, const std::vector<float> &values)
{
    const int64_t shape[] = {1, 1, tokens, dim};
    far_tensor tensor;
    check(far_tensor_alloc(context, FAR_F16, shape, &tensor));
    check(far_tensor_upload(context, &tensor, FAR_F32, values.data()));
    return tensor;
}

int main()
{
    far_context *context;
    check(far_context_create(nullptr, &context));

    far_kv_cache_options options{};
    options.type = FAR_F16;
    options.batch = options.heads = 1;
    options.dim = dim;
    far_kv_cache *cache;
    check(far_kv_cache_create(context, &options, &cache));

    std::vector<float> ramp, out(tokens * dim);
    for (int token = 1; token <= tokens; token++)
        ramp.insert(ramp.end(), dim, static_cast<float>(token));
    far_attention step{};
    step.q = step.k = upload(context, out);
    step.v = upload(context, ramp);
    step.out = upload(context, out);
    step.window = FAR_SET(2);
    check(far_kv_cache_step(cache, &step, nullptr));
    check(far_tensor_download(context, &step.out, FAR_F32, out.data()));

    far_kv_cache_destroy(&cache);
    for (far_tensor *tensor : {&step.q, &step.v, &step.out})
        far_tensor_free(tensor);
    far_context_destroy(&context);

    // All scores are equal, so the last query averages the two values in its window.
    std::cout << "farattn " << far_version() << " gives " << out.back() << '\n';
    return std::abs(out.back() - 3.5F) < 0.01F ? 0 : 1;
}
