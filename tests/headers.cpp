// The public headers compile as C++17, and their functions link from it.
#include <farattn/farattn.h>
#include <farattn/layer.h>
#include <farattn/patterns.h>
#include <farattn/rope.h>
#include <farattn/search.h>
#include <farattn/stream_cache.h>
#include <farattn/tuning_file.h>

int main()
{
    far_attention attention{};
    attention.window = FAR_SET(0);
    attention.scale = FAR_SET(0.5);
    return attention.window.set && far_attend(nullptr, &attention, nullptr) == FAR_INVALID ? 0 : 1;
}
