project(
  'farattn',
  'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_XOPEN_SOURCE=700',
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

opencl = dependency('OpenCL')
threads = dependency('threads')
math = cc.find_library('m', required: false)

subdir('cl')
subdir('src')
if get_option('model') or get_option('tools') or get_option('tests')
  subdir('src/model')
endif
if get_option('tools') or get_option('tests')
  subdir('reference')
  subdir('tools')
endif
if get_option('tests')
  subdir('tests')
  configure_file(
    input: 'tests/CTestTestfile.cmake.in',
    output: 'CTestTestfile.cmake',
    configuration: {'BUILD_FOLDER': meson.current_build_dir()},
    format: 'cmake@',
  )
endif
