"""DlightBench, and the functions of `tvm.s_tir.dlight.benchmark`, on reprogen's engine."""
