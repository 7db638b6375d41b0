# These link only in run.sh's build. Every build declares them, so that clang-tidy knows their flags.
fuzz_targets = {
  'arguments': ['draw.c', 'draw_attention.c', 'driver.c'],
  'npy_file': ['../../tools/npy.c', '../../tools/options.c', '../../tools/outcome.c', '../../tools/progress.c'],
  'pattern_file': ['driver.c', 'json_mutator.c'],
  'tuning_file': ['driver.c', 'json_mutator.c'],
}

fuzzers = []
foreach name, helpers : fuzz_targets
  fuzzers += executable(
    name,
    [name + '.c', 'fuzz.c', 'shortcuts.c', helpers],
    include_directories: [internal_include, '../../tools'],
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=far_prove,--wrap=far_prove_by,--wrap=far_source_add'],
    dependencies: [farattn_model_static_dep, math],
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', fuzzers)
