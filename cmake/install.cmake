# Installs the headers, the library, a package config and a pkg-config file.
# The last two find the others from their own place, so a prefix can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH cukeep_lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(cukeep_runtime_dir "${CMAKE_INSTALL_LIBDIR}")
if(WIN32)
  set(cukeep_runtime_dir "${CMAKE_INSTALL_BINDIR}")
  file(RELATIVE_PATH cukeep_lib_to_bin "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_BINDIR}")
endif()
set(generated "${PROJECT_BINARY_DIR}/package")
configure_file("${CMAKE_CURRENT_LIST_DIR}/cukeep-config.cmake.in" "${generated}/cukeep-config.cmake" @ONLY)
configure_file("${CMAKE_CURRENT_LIST_DIR}/cukeep.pc.in" "${generated}/cukeep.pc" @ONLY)
write_basic_package_version_file("${generated}/cukeep-config-version.cmake" COMPATIBILITY SameMajorVersion)

install(FILES include/cukeep.h include/cukeep.hpp include/cukeep_pmr.hpp include/cukeep_rmm.hpp
        DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
# CMake 4.5 asks which target makes these two, and earlier versions do not know the keyword.
set(cukeep_made_by "")
if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
  set(cukeep_made_by BUILD_DEPENDS cukeep_library)
endif()
install(PROGRAMS "${cukeep_library_dir}/${cukeep_soname}" DESTINATION "${cukeep_runtime_dir}" ${cukeep_made_by})
install(PROGRAMS "${cukeep_library_dir}/${cukeep_link_name}" DESTINATION "${CMAKE_INSTALL_LIBDIR}" ${cukeep_made_by})
install(FILES "${generated}/cukeep-config.cmake" "${generated}/cukeep-config-version.cmake"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/cukeep")
install(FILES "${generated}/cukeep.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
