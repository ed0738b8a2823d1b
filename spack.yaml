# A Spack environment that builds this checkout: spack -e . install
spack:
  repos:
    weft: spack_repo/weft
  specs:
    - weft@main +openmp
  develop:
    weft:
      spec: weft@main
      path: .
  concretizer:
    unify: true
  view: true
