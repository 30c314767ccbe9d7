"""protoc as Bazel rules, for the package //proto."""

load(":cc.bzl", "cc_unit")

def _protoc(name, srcs, outs, root, out_dir, builtins = [], plugins = {}):
    flags = ["--%s_out=%s" % (language, out_dir) for language in builtins + plugins.keys()] + [
        "--plugin=protoc-gen-%s=$(location @env//:bin/%s)" % plugin
        for plugin in plugins.items()
    ]
    native.genrule(
        name = name,
        srcs = srcs,
        outs = outs,
        tools = ["@env//:bin/" + tool for tool in ["protoc"] + plugins.values()],
        cmd = "$(location @env//:bin/protoc) -I%s %s $(SRCS)" % (root, " ".join(flags)),
    )

def _generated_library(name, srcs, suffixes, builtins = [], plugins = {}, one_unit = False, **kwargs):
    outs = [src.removesuffix(".proto") + suffix for src in srcs for suffix in suffixes]
    _protoc(name + "_protoc", srcs, outs, "proto", "$(RULEDIR)", builtins, plugins)
    sources = [out for out in outs if not out.endswith(".h")]
    if one_unit:
        cc_unit(name + ".unit0.cc", sources)
    native.cc_library(
        name = name,
        srcs = [name + ".unit0.cc"] if one_unit else sources,
        textual_hdrs = sources if one_unit else [],
        hdrs = [out for out in outs if out.endswith(".h")],
        includes = ["."],
        copts = ["-w"],
        **kwargs
    )

def cc_messages(name, srcs, **kwargs):
    """C++ messages on libprotobuf."""
    _generated_library(name, srcs, [".pb.cc", ".pb.h"], ["cpp"], deps = ["@env//:protobuf"], **kwargs)

def cc_services(name, srcs, messages):
    """gRPC C++ services over the cc_messages target `messages`."""
    _generated_library(
        name,
        srcs,
        [".grpc.pb.cc", ".grpc.pb.h"],
        plugins = {"grpc": "grpc_cpp_plugin"},
        one_unit = True,
        deps = [messages, "@env//:grpc++"],
    )

def upb_messages(name, srcs):
    """C messages on static upb, for code that lives in other people's processes."""
    _generated_library(
        name,
        srcs,
        [".upb.h", ".upb_minitable.c", ".upb_minitable.h"],
        plugins = {"upb": "protoc-gen-upb", "upb_minitable": "protoc-gen-upb_minitable"},
        deps = ["@env//:upb"],
    )

def py_stubs(name, directory, stems):
    """Python stubs as top-level modules, so that they do not shadow the package `resident`."""
    srcs = ["%s/%s.proto" % (directory, stem) for stem in stems]
    suffixes = ["_pb2.py", "_pb2.pyi", "_pb2_grpc.py"]
    nested = ["nested/%s/%s%s" % (directory, stem, end) for stem in stems for end in suffixes]
    plugins = {"grpc": "grpc_python_plugin"}
    _protoc(name + "_nested", srcs, nested, "proto", "$(RULEDIR)/nested", ["python", "pyi"], plugins)
    native.genrule(
        name = name,
        srcs = nested,
        outs = ["python/" + path.rpartition("/")[2] for path in nested],
        cmd = ("for stub in $(SRCS); do sed 's/^from %s import/import/' $$stub " +
               "> $(RULEDIR)/python/$${stub##*/}; done") % directory.replace("/", "."),
    )
