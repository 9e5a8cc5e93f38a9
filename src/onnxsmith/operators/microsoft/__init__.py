"""The operators of the com.microsoft domain, which optimised and quantised models hold."""

DOMAIN = "com.microsoft"
