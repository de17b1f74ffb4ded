# What the wheel is built with. Its libraries are linked statically, against the glibc of manylinux_2_28.
dependencies:
  - gxx_linux-64=13
  - sysroot_linux-64=2.28
  - libopenssl-static=3.5
  - fmt=9.1
  - nlohmann_json=3.11
  - cli11=2.4
  - cmake
  - ninja
  - patchelf
  - pip
