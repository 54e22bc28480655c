cmake_minimum_required(VERSION 3.21)
project(lamina LANGUAGES CXX)

# The kernels use the vector types of GCC and Clang. On Windows, GCC misaligns them on the stack.
if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR
    "On Windows, Lamina needs Clang, but the compiler is ${CMAKE_CXX_COMPILER_ID}. Add "
    "\"C++ Clang tools for Windows\" in the Visual Studio Installer. Then unset "
    "CMAKE_GENERATOR or, to build with Ninja, set CXX=clang-cl.")
endif()

# Adds options as GCC spells them. clang-cl takes those behind a prefix.
function(add_gnu_options target)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND /clang:)
  endif()
  target_compile_options(${target} PRIVATE ${ARGN})
endfunction()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)  # Python comes without the C++ runtime's DLLs.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(NOT CMAKE_HOST_WIN32)
  find_program(CCACHE ccache)
endif()
if(CCACHE)
  # With relative paths, pip's builds in temporary folders find each other's results.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR} ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Instruction sets, from the oldest to the newest. The compiler says what it builds for, since
# CMAKE_SYSTEM_PROCESSOR names the building machine when a Mac builds for the other kind.
include(CheckCXXSymbolExists)
list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
if(architectures GREATER 1)
  message(FATAL_ERROR "Lamina builds for one kind of Mac at a time. Set ARCHFLAGS to "
    "\"-arch arm64\" or \"-arch x86_64\".")
endif()
check_cxx_symbol_exists(__x86_64__ "" TARGET_IS_X86)
check_cxx_symbol_exists(__aarch64__ "" TARGET_IS_ARM)
if(TARGET_IS_X86)
  set(all_isas portable avx2 avx512)
elseif(TARGET_IS_ARM)
  set(all_isas neon)  # Every such processor has it.
else()
  set(all_isas portable)
endif()
set(LAMINA_ISAS "${all_isas}" CACHE STRING "Instruction sets to build kernels for, oldest first")
set(flags_avx2 -mavx2 -mfma -mprfchw)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)

option(LAMINA_WIDE "For tests: portable kernels with AVX-512's sizes, and bfloat16 in software")
if(LAMINA_WIDE)
  set(flags_portable -DLAMINA_WIDE -Wno-psabi)
endif()

set(LAMINA_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize= takes them")
if(LAMINA_SANITIZE)
  add_compile_options(-fsanitize=${LAMINA_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${LAMINA_SANITIZE})
  add_compile_definitions(LAMINA_SANITIZED)
endif()
if(LAMINA_SANITIZE MATCHES address)
  add_compile_definitions(LAMINA_FENCES)
endif()

if(WIN32)
  add_compile_definitions(NOMINMAX)
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS native/*.cpp native/runtime/*.cpp native/memory/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS native/kernels/*.cpp)

# Not on the stable ABI, which makes a tiny network's call about 4% slower.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${runtime_sources})
target_include_directories(_native PRIVATE native)
add_gnu_options(_native -Wall -Wextra)
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(_native PRIVATE Threads::Threads)
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  # The allocation counter sees every `new` in the module (see memory/block.cpp).
  target_compile_definitions(_native PRIVATE LAMINA_COUNT_NEW)
  target_link_options(_native PRIVATE -Wl,--wrap=_Znwm)
endif()

# The linker keeps the first copy of an inline function that it meets. Linking the kernels last,
# oldest instruction set first, means that no code ever calls a copy built for a newer one.
# They are objects, since linkers differ in the order in which they take the members of libraries.
foreach(isa IN LISTS LAMINA_ISAS)
  string(TOUPPER ${isa} ISA)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_include_directories(kernels_${isa} PRIVATE native)
  target_compile_definitions(kernels_${isa} PRIVATE LAMINA_ISA=${isa} LAMINA_ISA_${ISA})
  # The elementwise machine decodes a step with a few branches in half the time of an indirect jump.
  add_gnu_options(kernels_${isa} -fno-jump-tables
    -Wall -Wextra -fno-math-errno -ffp-contract=fast ${flags_${isa}})
  if(NOT CCACHE)  # Parsing these in every file is two fifths of a build, but ccache skips far more.
    target_precompile_headers(kernels_${isa} PRIVATE
      <algorithm> <cmath> <numeric> <optional> <span> native/runtime/kernel.h native/simd/simd.h)
  endif()
  set_property(SOURCE native/runtime/instruction_sets.cpp APPEND PROPERTY
    COMPILE_DEFINITIONS LAMINA_HAS_${ISA})
  # CMake lists a precompiled header among the objects.
  target_link_libraries(_native PRIVATE "$<FILTER:$<TARGET_OBJECTS:kernels_${isa}>,EXCLUDE,ch$>")
  add_dependencies(_native kernels_${isa})
endforeach()

install(TARGETS _native LIBRARY DESTINATION lamina)
