sources = files(
  'engine/angles.c',
  'engine/attend.c',
  'engine/grid.c',
  'engine/key_scores.c',
  'engine/ladder.c',
  'engine/linear.c',
  'engine/load.c',
  'engine/masks.c',
  'engine/matrix.c',
  'engine/path_cpu.c',
  'engine/path_generic.c',
  'engine/path_hopper.c',
  'engine/path_mma.c',
  'engine/plan.c',
  'engine/prelude.c',
  'engine/proof.c',
  'engine/rerope.c',
  'engine/rotation.c',
  'engine/source.c',
  'engine/sparse.c',
  'engine/sparse_scratch.c',
  'engine/speed.c',
  'engine/stints.c',
  'engine/utility.c',
  'engine/variant.c',
  'ops/attend.c',
  'ops/band.c',
  'ops/heads.c',
  'ops/kv_select.c',
  'ops/kv_write.c',
  'ops/linear.c',
  'ops/operand.c',
  'ops/request.c',
  'ops/rerope.c',
  'ops/rope_options.c',
  'ops/rotate.c',
  'ops/score_options.c',
  'ops/sequences.c',
  'ops/sparse.c',
  'ops/stages.c',
  'ops/tensor.c',
  'ops/tuning.c',
  'runtime/context.c',
  'runtime/convert.c',
  'runtime/device.c',
  'runtime/disk_cache.c',
  'runtime/error.c',
  'runtime/kernel.c',
  'runtime/program.c',
  'runtime/retarget.c',
  'runtime/submission.c',
  'runtime/tables.c',
  'runtime/text.c',
  'runtime/workspace.c',
)

public_include = include_directories('../include')
internal_include = include_directories('.', '../cl')

libfarattn = both_libraries(
  'farattn',
  sources,
  kernel_table,
  c_args: '-DFAR_VERSION="@0@"'.format(meson.project_version()),
  include_directories: [public_include, internal_include],
  dependencies: [opencl, threads, math],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)

farattn_dep = declare_dependency(
  link_with: libfarattn.get_shared_lib(),
  include_directories: public_include,
  dependencies: opencl,
)
farattn_static_dep = declare_dependency(
  link_with: libfarattn.get_static_lib(),
  include_directories: public_include,
  dependencies: [opencl, threads, math],
)

# A parent project may ask for either kind of library. If it does not, it gets the first.
static_or_not = get_option('default_library') == 'static' ? [true, false] : [false, true]
foreach static : static_or_not
  meson.override_dependency('farattn', static ? farattn_static_dep : farattn_dep, static: static)
endforeach

install_subdir('../include/farattn', install_dir: get_option('includedir'))
import('pkgconfig').generate(libfarattn, description: 'Long-context attention on any OpenCL device', requires: opencl)
