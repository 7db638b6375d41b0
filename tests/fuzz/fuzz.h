/* What the fuzz targets have in common. run.sh builds and runs them. */
#ifndef FUZZ_H
#define FUZZ_H

#include <farattn/base.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* libFuzzer calls the first two, and provides the third. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Aborts, which makes libFuzzer keep the input. */
_Noreturn void fail(const char *expectation, const char *file, int line);
#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

/* The path of a file with these bytes, in the working folder. The next call replaces it. */
const char *as_file(const void *data, size_t size);

#endif
