project('app', 'c', 'cpp', default_options: 'cpp_std=c++17')

math = meson.get_compiler('c').find_library('m')
executable('first_call', 'first_call.c', dependencies: [dependency('farattn'), math])
executable('app', 'app.cpp', dependencies: dependency('farattn-model'))
executable('app_static', 'app.cpp', dependencies: dependency('farattn-model', static: true))
