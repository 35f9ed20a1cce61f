# The interposer: two libraries that pose as the driver's, and the program that tries them.

LIB := internal/interposer/lib
I := $(OUT)/interposer
INTERPOSER := $I/libcuda.so $I/libnvidia-ml.so $I/trial
BOOKS := $(addprefix $(LIB)/,books.c slots.c files.c) $(wildcard $(LIB)/*.h) $(LIB)/lib.mk

.PHONY: interposer
interposer: $(INTERPOSER)

# The libraries are linked against empty stand-ins. For the driver that records a private name, since its own SONAME
# is the interposer's. For glibc it records no symbol version, so that a build on any glibc loads on 2.17.
.PRECIOUS: $I/empty/%
$I/empty/%:
	@mkdir -p $(@D)
	$(CC) -shared -nostdlib -Wl,-soname,$(@F) -o $@ -x c /dev/null

GLIBC := $(addprefix $I/empty/glibc/,libc.so.6 libdl.so.2 libpthread.so.0)
LINK_GLIBC ?= -nodefaultlibs $(GLIBC) -l:libc_nonshared.a -lgcc
POSE = $(C) $(SHARED) -DDRIVER='"$(notdir $<)"' -o $@ $(filter %.c %.s,$^) \
	-Wl,-soname,$(@F).1,-z,now,-z,nodelete,--no-as-needed,--enable-new-dtags,-rpath,/usr/lib/gpufrac $< $(LINK_GLIBC)

$I/libcuda.so: $I/empty/libcuda-driver.so $(BOOKS) $(addprefix $(LIB)/,hooks.def hooks.c devices.c sizes.c records.c pools.c pace.c) $I/names.s | $(GLIBC)
	$(POSE)

$I/libnvidia-ml.so: $I/empty/libnvidia-ml-driver.so $(BOOKS) $(LIB)/nvml.c | $(GLIBC)
	$(POSE)

$I/names.s: $(LIB)/names.awk $(LIB)/names.txt $(LIB)/hooks.def
	@mkdir -p $(@D)
	$(CC) -E -P -x c '-DHOOK(a,b,c,d,...)=a##b##d' '-DUSE(...)=' $(LIB)/hooks.def | awk -f $< - $(LIB)/names.txt >$@

$I/trial: $(LIB)/trial.c
	@mkdir -p $(@D)
	$(C) -o $@ $< -ldl
