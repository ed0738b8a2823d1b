weft_test(ops LINKS weft_kernels weft_autodiff)
