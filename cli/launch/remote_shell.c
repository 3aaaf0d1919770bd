#include "cli/launch/remote_shell.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "cli/launch/slurm.h"

static yk_status read_ports(const char *text, yk_ports *out, yk_error *err) {
    char *end = NULL;
    const long first = strtol(text, &end, 10);
    const long last = *end == '-' || *end == ':' ? strtol(end + 1, &end, 10) : 0;
    if (*end != '\0' || first < 1 || last <= first || last > UINT16_MAX)
        return yk_fail(err, YK_BAD_INPUT, "give it a range of two or more, such as 7700-7799",
                       "--ports cannot be \"%.100s\"", text);
    *out = (yk_ports){(uint16_t)first, (uint16_t)last};
    return YK_OK;
}

static yk_status find_hosts(const char *path, bool may_be_alone, yk_remote_shell *shell,
                            yk_error *err) {
    static const char alone[] = "localhost";
    if (path != NULL) return yk_hosts_load(path, &shell->hosts, err);
    if (shell->is_slurm) return yk_slurm_list_nodes(&shell->hosts, err);
    if (may_be_alone)
        return yk_hosts_parse((yk_bytes){(uint8_t *)alone, strlen(alone)}, "", &shell->hosts, err);
    return yk_fail(err, YK_BAD_INPUT,
                   "give --hosts FILE, with a name on each line, or use `yoke train` for this "
                   "host alone",
                   "there is no hosts file, and no Slurm allocation");
}

static yk_status shell_init(yk_remote_shell *shell, const char *const *given, bool may_be_alone,
                            yk_error *err) {
    const char *ports = given[YK_FLAG_PORTS];
    YK_TRY(read_ports(ports != NULL ? ports : "7700-7799", &shell->ports, err));
    shell->ssh_config = given[YK_FLAG_SSH_CONFIG];
    if (shell->ssh_config != NULL && access(shell->ssh_config, R_OK) != 0)
        return yk_fail_errno(err, YK_BAD_INPUT, "check the path", "cannot open %s",
                             shell->ssh_config);
    shell->is_slurm = yk_slurm_is_in_allocation();
    YK_TRY(find_hosts(given[YK_FLAG_HOSTS], may_be_alone, shell, err));
    if (shell->is_slurm) YK_TRY(yk_slurm_count_gpus(&shell->hosts, shell->slurm_gpus, err));
    return yk_install_bundle_gather(&shell->bundle, err);
}

yk_status yk_remote_shell_open(const yk_arguments *arguments, bool may_be_alone,
                               yk_remote_shell **out, yk_error *err) {
    yk_remote_shell *shell = NULL;
    YK_TRY(YK_NEW(shell, 1, err));
    YK_RETURN_OR_DESTROY(shell_init(shell, arguments->text, may_be_alone, err), shell, out,
                         yk_remote_shell_destroy);
}

void yk_remote_shell_destroy(yk_remote_shell *shell) {
    if (shell != NULL) yk_install_bundle_clear(&shell->bundle);
    yk_free(shell);
}

/* A single colon introduces a port. A name with several is an IPv6 address. */
static const char *port_of(const char *name) {
    const char *colon = strchr(name, ':');
    return colon != NULL && colon == strrchr(name, ':') ? colon : NULL;
}

yk_short_string yk_bare_name(const char *name) {
    const char *start = strrchr(name, '@') != NULL ? strrchr(name, '@') + 1 : name;
    const char *end = port_of(start) != NULL ? port_of(start) : strchr(start, '\0');
    yk_short_string bare = {""};
    YK_APPEND(bare.text, "%.*s", (int)(end - start), start);
    return bare;
}

static yk_short_string destination_of(const yk_host *host) {
    yk_short_string destination = {""};
    YK_APPEND(destination.text, "%s%s", port_of(host->name) != NULL ? "ssh://" : "", host->name);
    return destination;
}

void yk_remote_shell_command(const yk_remote_shell *shell, const yk_host *host, yk_argv *out) {
    const bool is_here = !shell->is_slurm && strcmp(host->name, "localhost") == 0;
    const char *workdir = host->workdir != NULL ? host->workdir : "";
    const char *program = is_here ? shell->bundle.own_program.text : shell->bundle.program.text;
    const char *const command[] = {"exec", "sh",    "-c",    yk_install_bundle_script,
                                   "sh",   workdir, program, NULL};
    if (shell->is_slurm)
        yk_slurm_add_srun(host->name, shell->slurm_gpus[host - shell->hosts.at], out);
    if (shell->is_slurm || is_here) {
        yk_argv_extend(out, command + 1);
        return;
    }
    YK_ARGV_APPEND(out, "ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o",
                   "ClearAllForwardings=yes", "-o", "RemoteCommand=none");
    if (shell->ssh_config != NULL) YK_ARGV_APPEND(out, "-F", shell->ssh_config);
    YK_ARGV_APPEND(out, "--", destination_of(host).text);
    yk_argv_add_quoted(out, command);
}

yk_status yk_remote_shell_explain(const yk_remote_shell *shell, const yk_host *host,
                                  const char *last_line, yk_error *err) {
    static const char workdir[] = "give the host a `workdir` that you may write to and run from";
    static const char *const remedies[][2] = {
        {"Permission denied (", "let ssh in without a password, with `ssh-copy-id` or `ssh-add`"},
        {"Host key verification", "log in once with ssh, and check and accept the host's key"},
        {"Could not resolve", "check the name, or give it a HostName in ~/.ssh/config"},
        {"Connection refused", "start sshd there, or write its port after the name: gpu1:2222"},
        {"connect to host", "check that it is on, and that no firewall keeps ssh out"},
        {"ssh: No such file", "install OpenSSH's client on this host"},
        {"GLIBC", "install the wheel or the archive that deploy/release.sh makes, which need only "
                  "glibc 2.28"},
        {"Exec format", "leave it out: Yoke runs on x86-64 Linux"},
        {"Permission denied", workdir},
        {"mkdir", workdir},
        {"No space", workdir},
        {"quota", workdir},
        {"another user", workdir},
    };
    yk_error_set(err, "", "%s", last_line[0] != '\0' ? last_line : "the connection closed");
    if (shell->is_slurm)
        yk_error_set_remedy(err, "check that `srun -N 1 -w %s true` works", host->name);
    else yk_error_set_remedy(err, "check that `ssh %s true` works", destination_of(host).text);
    for (size_t i = YK_COUNT(remedies); i-- > 0;)
        if (strstr(last_line, remedies[i][0]) != NULL)
            yk_error_set_remedy(err, "%s", remedies[i][1]);
    return YK_SYSTEM;
}
