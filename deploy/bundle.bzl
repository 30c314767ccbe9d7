"""Rules that turn build outputs into the directory and the archive that users get."""

load("@env//:prefix.bzl", "PREFIX")

def _relocatable_tree(ctx):
    tree = ctx.actions.declare_directory(ctx.label.name + "/resident")
    arguments = ctx.actions.args()
    arguments.add(ctx.file._assemble)
    arguments.add("--environment", PREFIX)
    arguments.add("--out", tree.path)
    if ctx.var["COMPILATION_MODE"] != "opt":
        arguments.add("--keep-symbols")
    for target, directory in ctx.attr.files.items():
        for file in target.files.to_list():
            arguments.add("%s/%s=%s" % (directory, file.basename, file.path))
    ctx.actions.run(
        executable = PREFIX + "/bin/python3",
        arguments = [arguments],
        inputs = ctx.files.files + [ctx.file._assemble],
        outputs = [tree],
        use_default_shell_env = True,
        progress_message = "Assembling %{label}",
    )
    return [DefaultInfo(files = depset([tree]), runfiles = ctx.runfiles([tree]))]

relocatable_tree = rule(
    doc = "A directory called resident, with each target's files in the subdirectory given.",
    implementation = _relocatable_tree,
    attrs = {
        "files": attr.label_keyed_string_dict(allow_files = True),
        "_assemble": attr.label(default = "//deploy:assemble.py", allow_single_file = True),
    },
)

def archive(name, tree, out):
    """A reproducible .tar.gz of a relocatable_tree."""
    native.genrule(
        name = name,
        srcs = [tree],
        outs = [out],
        cmd = "tar --dereference --sort=name --mtime=@1700000000 --owner=0 --group=0 --numeric-owner " +
              "--mode=u+w,go-w -C $$(dirname $<) -c resident | gzip -n > $@",
        tags = ["manual"],
    )
