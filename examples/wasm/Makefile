# First: onnxsmith export model.onnx --to c --cpu wasm32 --static --name kws -o kws
ZIG ?= python -m ziglang

# The model takes only headers from WASI, so the module needs no system to run on.
spot.wasm: spot.c kws/libkws.a
	$(ZIG) cc -target wasm32-freestanding -O2 -s -Wl,--no-entry -Ikws -o $@ $^

kws/libkws.a: kws/model.h
	$(MAKE) -C kws CC="$(ZIG) cc -target wasm32-wasi" AR="$(ZIG) ar" libkws.a
