nvidia_sources = executable(
  'sources',
  'sources.c',
  include_directories: internal_include,
  dependencies: farattn_static_dep,
)
test('nvidia', find_program('compile.sh'), args: [nvidia_sources, meson.current_build_dir() / 'kernels'], kwargs: driver_test)
