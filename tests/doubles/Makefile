# Builds the test doubles and the example plugin into $(DEST).
DEST ?= ../../target/doubles
SHARED = -O1 -shared -fPIC -pthread -Wall -Wno-unused-function -I../../src/sys
CXX_SHARED = $(CXX) -std=c++17 $(SHARED) -fno-gnu-unique

all: $(addprefix $(DEST)/, cuda/libcuda.so hip/libamdhip64.so hip5/libamdhip64.so.5 xpu/libcudart.so \
	xpu/libxpurt.so torch/libtorch_cuda.so plugins/full.so plugins/minimal.so plugins/typical.so \
	example/libexample_plugin.so broken/unresolved.so broken/empty/libcuda.so broken/empty/libcudart.so \
	rocm/lib/libamdhip64.so plugins/vendor.so plugins/chatty.so driver/libcuda.so.1 stubs/libcuda.so)

$(DEST)/cuda/libcuda.so: cuda.cc engine.h
	mkdir -p $(@D) && $(CXX_SHARED) -Wl,-soname,libcuda.so $< -o $@
$(DEST)/driver/libcuda.so.1: $(DEST)/cuda/libcuda.so
	mkdir -p $(@D) && cp $< $@
# Like the toolkit's, it has every function, each of which fails, and the real driver's soname.
$(DEST)/stubs/libcuda.so: cuda.cc
	mkdir -p $(@D) && sed -n 's/^EXPORT int \(cu[A-Za-z0-9_]*\).*/int \1(void) { return 34; }/p' $< | \
		$(CC) $(SHARED) -Wl,-soname,libcuda.so.1 -xc - -o $@
$(DEST)/hip/libamdhip64.so: runtime.cc engine.h
	mkdir -p $(@D) && $(CXX_SHARED) -DHIP $< -o $@
$(DEST)/hip5/libamdhip64.so.5: runtime.cc engine.h
	mkdir -p $(@D) && $(CXX_SHARED) -DHIP -DOLD $< -o $@
$(DEST)/xpu/libcudart.so: runtime.cc engine.h
	mkdir -p $(@D) && $(CXX_SHARED) $< -o $@
$(DEST)/xpu/libxpurt.so: xpurt.c
	mkdir -p $(@D) && $(CC) $(SHARED) $< -o $@
$(DEST)/torch/libtorch_cuda.so: torch.cc
	mkdir -p $(@D) && $(CXX_SHARED) $< -o $@
$(DEST)/plugins/full.so: plugin.cc engine.h ../../src/sys/plugin.h
	mkdir -p $(@D) && $(CXX_SHARED) $< -o $@ -ldl
$(addprefix $(DEST)/plugins/, minimal.so typical.so vendor.so chatty.so): $(DEST)/plugins/full.so
	cp $< $@
$(DEST)/example/libexample_plugin.so: ../../examples/plugin/example_plugin.c ../../src/sys/plugin.h
	mkdir -p $(@D) && $(CC) $(SHARED) $< -o $@
$(DEST)/broken/unresolved.so:
	mkdir -p $(@D) && echo 'void absent(void); void InitPlugin(void) { absent(); }' | $(CC) $(SHARED) -xc - -o $@
$(DEST)/broken/empty/%.so:
	mkdir -p $(@D) && $(CC) $(SHARED) -Wl,-soname,$(@F) -xc /dev/null -o $@
$(DEST)/rocm/lib/libamdhip64.so: $(DEST)/hip/libamdhip64.so
	mkdir -p $(@D) && cp $< $@
