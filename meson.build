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

# Each part beyond the core is built if what it needs is there. A subproject builds only the libraries, unless asked.
jansson = dependency('jansson', version: '>= 2.11', required: get_option('model'))
with_model = jansson.found()

tools = get_option('tools').disable_auto_if(meson.is_subproject())
tools = tools.require(with_model, error_message: 'the tool needs libfarattn-model, and so Jansson')
libpng = dependency('libpng', version: '>= 1.6', static: true, include_type: 'system', required: tools)
with_tool = libpng.found()

tests = get_option('tests').disable_auto_if(meson.is_subproject())
tests = tests.require(with_tool, error_message: 'the tests need the tool, and so Jansson and libpng')
check = dependency('check', version: '>= 0.13', required: tests)
with_tests = check.found()

with_examples = get_option('examples').disable_auto_if(meson.is_subproject()).allowed()

subdir('cl')
subdir('src')
if with_model
  subdir('src/model')
endif
if with_tool
  subdir('reference')
  subdir('tools')
endif
if with_tests
  subdir('tests')
  configure_file(
    input: 'tests/CTestTestfile.cmake.in',
    output: 'CTestTestfile.cmake',
    configuration: {'BUILD_FOLDER': meson.current_build_dir()},
    format: 'cmake@',
  )
endif
if with_examples
  subdir('examples')
endif

summary(
  {
    'libfarattn-model': with_model,
    'CLBlast': with_model and clblast.found(),
    'tool': with_tool,
    'examples': with_examples,
    'tests': with_tests,
  },
  bool_yn: true,
)
