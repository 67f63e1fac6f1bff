# Part of the package, and replaced with it. Override it in a file whose name sorts later.
programs:
  binDir: /usr/lib/trueup/bin
  install: false
