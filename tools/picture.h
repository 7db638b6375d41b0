/* A head's attended pairs as a PNG: queries downwards, keys to the right, black where attended. */
#ifndef PICTURE_H
#define PICTURE_H

#include "survey.h"

#include <stdio.h>

/* The call has at least one query and one key. A failure to write shows in ferror(). */
outcome picture_write(FILE *file, const survey *attended, int64_t head);

#endif
