clblast = dependency('clblast', version: '>= 1.5', required: get_option('clblast'), include_type: 'system')
has_clblast = '-DHAS_CLBLAST=@0@'.format(clblast.found().to_int()) # for the tool and the tests

# Programs that are carried to other machines take CLBlast along, and it is written in C++.
clblast_static = []
cpp_runtime = []
if clblast.found()
  cpp_runtime = cc.find_library('stdc++', required: false)
  clblast_static = [dependency('clblast', static: true, include_type: 'system'), cpp_runtime]
endif

sources = files(
  'cache_checks.c',
  'call_chain.c',
  clblast.found() ? 'gemm_clblast.c' : 'gemm_absent.c',
  'head_entry.c',
  'kv_attend.c',
  'kv_cache.c',
  'kv_cursor.c',
  'kv_host_memory.c',
  'kv_part.c',
  'kv_read.c',
  'kv_rows.c',
  'kv_snap.c',
  'kv_step.c',
  'kv_tiles.c',
  'kv_transfer.c',
  'layer.c',
  'layer_checks.c',
  'layer_memory.c',
  'layer_patterns.c',
  'layer_product.c',
  'layer_step.c',
  'pattern_file.c',
  'score_options.c',
  'search.c',
  'search_method.c',
  'stream_cache.c',
  'stream_step.c',
  'tuning_file.c',
  'whole_file.c',
)

# Two targets, as each links with its own kind of core. The shared one proves that the public API is enough; of the
# core's internal headers these files use only macros.
libfarattn_model_static = static_library(
  'farattn-model',
  sources,
  include_directories: '..',
  dependencies: [farattn_static_dep, clblast_static, jansson],
  gnu_symbol_visibility: 'hidden',
  pic: true,
  install: true,
)
libfarattn_model = shared_library(
  'farattn-model',
  objects: libfarattn_model_static.extract_all_objects(recursive: false),
  dependencies: [farattn_dep, clblast, jansson, math, threads],
  version: meson.project_version(),
  install: true,
  install_rpath: '$ORIGIN', # finds the core beside it, under any prefix
)

farattn_model_dep = declare_dependency(link_with: libfarattn_model, dependencies: farattn_dep)
farattn_model_static_dep = declare_dependency(
  link_with: libfarattn_model_static,
  dependencies: [farattn_static_dep, clblast_static, jansson],
)
foreach static : static_or_not
  meson.override_dependency('farattn-model', static ? farattn_model_static_dep : farattn_model_dep, static: static)
endforeach

import('pkgconfig').generate(
  libfarattn_model,
  description: 'The attention layer, caches, pattern files and pattern search for farattn',
  requires: 'farattn',
  requires_private: jansson,
  libraries_private: [clblast, cpp_runtime],
)
