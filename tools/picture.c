#include "picture.h"

#include "integers.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>

enum {
    MAX_PIXELS = 1024,     /* along either side */
    QUERIES_PER_PIXEL = 4, /* at most: a sample keeps the time linear in the tokens */
};

typedef struct picture {
    const survey *attended;
    int64_t head, queries, keys;
    int64_t height, width;
    png_byte *pixels;
    bool *seen; /* [keys] */
} picture;

/* Where part `i` of `parts` nearly equal ones starts. */
static int64_t start_of_part(int64_t i, int64_t parts, int64_t whole) { return i * whole / parts; }

static void add_densities(const picture *self, double *densities)
{
    for (int64_t x = 0, key = 0; x < self->width; x++) {
        const int64_t end = start_of_part(x + 1, self->width, self->keys), keys = end - key;
        int64_t seen = 0;
        for (; key < end; key++)
            seen += self->seen[key];
        densities[x] += (double)seen / (double)keys;
    }
}

static outcome draw_row(const picture *self, int64_t y)
{
    const int64_t first = start_of_part(y, self->height, self->queries);
    const int64_t queries = start_of_part(y + 1, self->height, self->queries) - first;
    const int64_t samples = smaller(queries, QUERIES_PER_PIXEL);
    double densities[MAX_PIXELS] = {0};
    for (int64_t i = 0; i < samples; i++) {
        const int64_t middle = first + start_of_part(2 * i + 1, 2 * samples, queries);
        TRY(survey_seen_keys(self->attended, self->head, middle, self->seen));
        add_densities(self, densities);
    }
    /* The square root keeps one column among hundreds of keys visible. */
    for (int64_t x = 0; x < self->width; x++)
        self->pixels[y * self->width + x] = (png_byte)lround(255 * (1 - sqrt(densities[x] / (double)samples)));
    return DONE;
}

static outcome draw_and_write(const picture *self, FILE *file)
{
    for (int64_t y = 0; y < self->height; y++)
        TRY(draw_row(self, y));
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)self->width,
                       .height = (png_uint_32)self->height,
                       .format = PNG_FORMAT_GRAY};
    const bool written = png_image_write_to_stdio(&image, file, false, self->pixels, 0, NULL);
    return written || ferror(file) ? DONE : FAIL("cannot make the picture: %s", image.message);
}

outcome picture_write(FILE *file, const survey *attended, int64_t head)
{
    const int64_t queries = attended->attention->q.shape[FAR_TOKENS], keys = attended->attention->k.shape[FAR_TOKENS];
    picture self = {attended, head, queries, keys, smaller(queries, MAX_PIXELS), smaller(keys, MAX_PIXELS)};
    self.pixels = allocate(self.height * self.width, sizeof *self.pixels);
    self.seen = allocate(keys, sizeof *self.seen);
    const outcome result = self.pixels && self.seen ? draw_and_write(&self, file) : FAILED;
    free(self.pixels);
    free(self.seen);
    return result;
}
