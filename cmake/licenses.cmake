# Installs the terms of the libraries that the extension holds, as Debian keeps them. See NOTICE.
foreach(package llvm-22-dev zlib1g-dev libzstd-dev)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION framejit/licenses
          RENAME ${package}.txt OPTIONAL)
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION framejit/licenses OPTIONAL)
