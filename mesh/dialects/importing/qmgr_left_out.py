"""Torque's attributes that don't carry over, or not exactly, and why."""

import re
from typing import Any

from mesh.dialects.importing.plan import ZERO_LIMIT, Plan
from mesh.dialects.importing.source import Line
from mesh.dialects.pbs import queues

# A name that ends in * stands for all that begin so.
REASONS = {
    "queues have no limit or default for this resource": (
        "resources_max.* resources_min.* resources_default.* resources_available.*"
        " req_information_*"
    ),
    "jobs are admitted by user, group and account, never by host": (
        "acl_host* submit_hosts allow_node_submit"
    ),
    "access and job limits are set on each queue": (
        "acl_user* acl_group* acl_roots acl_logic_or max_running max_user_run max_user_queuable"
        " max_group_run max_slot_limit max_job_array_size disallowed_types from_route_only"
    ),
    "name them in the setting `operators`": "managers operators",
    "the setting `kill_wait` serves every queue": "kill_delay",
    "qstat lists an ended job for 300 s, and shows it by id for good": "keep_completed",
    "scheduling follows events, and never stops for the whole cluster": (
        "scheduling scheduler_iteration"
    ),
    "a job is routed once, as it is submitted": "route_* alt_router",
    "everyone can list every job": "query_other_jobs",
    "mail is sent as the settings say": "mail_* no_mail_force",
    "it tunes a part of Torque that has no counterpart": (
        "log_* node_* tcp_* mom_* job_* moab_* record_* auto_node_* lock_file* *_threads comment"
        " next_job_number poll_jobs down_on_error server_name default_node np_default is_transit"
        " thread_idle_seconds allow_proxy_user accounting_keep_days nppcu timeout_for_job_*"
        " checkpoint_* display_job_server_suffix disable_server_id_check use_jobs_subdirs"
        " features_required required_login_property ghost_* cgroup_per_task copy_on_rerun"
        " owner_purge clone_batch_* cray_enabled exit_code_canceled_job note_append_on_error"
        " interactive_jobs_can_roam default_gpu_mode legacy_vmem pass_cpuclock"
    ),
}
# What a cluster does anyway.
ALREADY_SO = {
    "scheduling": True,
    "query_other_jobs": True,
    "acl_logic_or": True,
    "acl_group_sloppy": True,
    "acl_host_enable": False,
    "from_route_only": False,
}


def reason(name: str) -> str:
    """Empty if Torque has no such attribute either, as far as is known."""
    from fnmatch import fnmatchcase

    for why, names in REASONS.items():
        if any(fnmatchcase(name, pattern) for pattern in names.split()):
            return why
    return ""


def already_so(name: str, value: str) -> bool:
    return ALREADY_SO.get(name) == value.lower().startswith(("t", "y", "1"))


def remark(
    plan: Plan, own: dict[str, str], fields: dict[str, Any], lines: dict[str, list[Line]]
) -> None:
    """Notes the attributes that these lines set and that won't act as they do in Torque."""
    for name, text in own.items():
        left_out, approximated = _dormant(name, own), _inexact(name, text, own, fields)
        for line in lines.get(name, []) if left_out else lines.get(name, [])[-1:]:
            if left_out:
                plan.leave_out(line, name, left_out)
            elif approximated:
                plan.approximate(line, f"{name} = {text}", approximated)


def _dormant(name: str, own: dict[str, str]) -> str:
    if name in queues.SWITCHES and own.get(queues.SWITCHES[name]) != "True":
        return f"it counts only once {queues.SWITCHES[name]} is True"
    if name == "route_destinations" and not queues.routes(own):
        return "it counts only once queue_type is Route"
    field, (read, _) = queues.ATTRIBUTES[name]
    if field.startswith("max_") and not read(own[name]):
        return ZERO_LIMIT
    return ""


def _inexact(name: str, text: str, own: dict[str, str], fields: dict[str, Any]) -> str:
    bound, _, resource = name.removeprefix("resources_").partition(".")
    if name in queues.SWITCHES.values() and text == "True":
        listed = next(each for each, switch in queues.SWITCHES.items() if switch == name)
        if not own.get(listed):
            return f"the queue accepts no jobs until {listed} names someone"
        if name == "acl_group_enable" and fields["users"]:
            return "being in either acl_users or acl_groups is enough"
    if queues.routes(own):
        if name == "queue_type" and not fields["routes"]:
            return "the queue accepts no jobs until it has route_destinations"
        if resource or name.startswith("max_"):
            return "a routing queue applies only its destinations' limits and defaults"
    if bound == "default" and resource in ("nodes", "nodect"):
        plain = re.fullmatch(r"1(:ppn=[0-9]+)?", text)
        return "" if plain else "a job that names no nodes gets one, of any kind"
    if bound in ("max", "min") and resource == "nodes" and not text.isdigit():
        return "only the number of nodes counts"
    if name == "resources_max.mem" and not (fields["default_mem"] or fields["default_mem_per_cpu"]):
        return "it is a limit, but no default: a job that asks for no memory reserves none"
    return ""
