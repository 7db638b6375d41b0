/* Build tool: `embed OUT.c TABLE ROOT FILE...` writes a C table of text files, named by their paths below ROOT:
 *
 *     const struct embedded_file { const char *name, *text; } TABLE[] = {{"a.cl", "..."}, ..., {0, 0}}; */
#include <stdio.h>

static int embed(FILE *out, const char *root, const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", root, name);
    FILE *in = fopen(path, "rb");
    if (!in) {
        perror(path);
        return 1;
    }
    /* Characters one by one, as C promises string literals of only 4095. */
    fprintf(out, "{\"%s\", (const char[]){\n", name);
    for (int c; (c = fgetc(in)) != EOF;)
        fprintf(out, "'\\x%02x',%s", (unsigned)c, c == '\n' ? "\n" : "");
    fputs("0}},\n", out);
    return fclose(in);
}

int main(int argc, char **argv)
{
    FILE *out = argc > 4 ? fopen(argv[1], "w") : NULL;
    if (!out) {
        fputs("usage: embed OUT.c TABLE ROOT FILE...\n", stderr);
        return 1;
    }
    int failed = 0;
    fprintf(out, "const struct embedded_file { const char *name, *text; } %s[] = {\n", argv[2]);
    for (int i = 4; i < argc; i++)
        failed |= embed(out, argv[3], argv[i]);
    fputs("{0, 0}};\n", out);
    return fclose(out) || failed;
}
