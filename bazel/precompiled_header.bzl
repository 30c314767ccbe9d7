"""Precompiled headers for gcc, which save each unit about two seconds of parsing."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _precompiled_header(ctx):
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    header = ctx.file.src
    action = {"feature_configuration": features, "action_name": "c++-compile"}

    # gcc takes the file in this directory that fits a unit's flags. If none does, it reads `src`.
    outs = [ctx.actions.declare_file("%s.gch/%s" % (header.basename, level)) for level in ctx.attr.levels]
    for level, out in zip(ctx.attr.levels, outs):
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            source_file = header.path,
            output_file = out.path,
            use_pic = True,
            user_compile_flags = ctx.fragments.cpp.copts + ["-" + level, "-x", "c++-header"],
        )
        ctx.actions.run(
            executable = cc_common.get_tool_for_action(**action),
            arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action),
            inputs = ctx.files.src + ctx.files.hdrs,
            outputs = [out],
            mnemonic = "PrecompileHeader",
        )
    return CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset([header] + ctx.files.hdrs + outs),
        includes = depset([ctx.bin_dir.path + "/" + ctx.label.package, ctx.label.package]),
    ))

precompiled_header = rule(
    doc = "A target that depends on it gets the header with the option --include=NAME.",
    implementation = _precompiled_header,
    attrs = {
        "src": attr.label(allow_single_file = [".h"]),
        "hdrs": attr.label_list(allow_files = [".h"], doc = "What `src` includes."),
        "levels": attr.string_list(doc = "The optimisation levels of its users, such as O2."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
