"""A small model of which jobs GitLab puts in a pipeline, after its CI/CD YAML reference."""

import fnmatch
import re

import yaml

KEYWORDS = {"default", "include", "stages", "variables", "workflow", "image", "services", "cache"}
KEYWORDS |= {"before_script", "after_script"}
EDGES = {".pre", ".post"}
_TOKEN = re.compile(r"""\$(\w+)|"[^"]*"|'[^']*'|/(?:\\.|[^/])+/|&&|\|\||[=!][=~]|null|[()]""")


class _Reference(list):
    pass


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!reference", lambda loader, node: _Reference(loader.construct_sequence(node)))


def event(source, branch=None, tag=None, is_protected=False, has_request=False, **more):
    """Returns the predefined variables of a pipeline. One for a merge request has neither branch nor tag."""
    variables = {"CI_PIPELINE_SOURCE": source, "CI_DEFAULT_BRANCH": "main", "CI_PROJECT_PATH": "team/shop"}
    variables |= {"CI_COMMIT_BRANCH": branch, "CI_COMMIT_TAG": tag, "CI_COMMIT_REF_NAME": branch or tag or "feature"}
    variables["CI_COMMIT_REF_PROTECTED"] = "true" if is_protected else "false"
    if source == "merge_request_event":
        variables |= {"CI_MERGE_REQUEST_IID": "1", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
    if has_request or source == "merge_request_event":
        variables["CI_OPEN_MERGE_REQUESTS"] = "team/shop!1"
    return {name: value for name, value in variables.items() if value} | more


def pipeline(files, variables, changed=("shop.py",), main=".gitlab-ci.yml"):
    """Returns the jobs by name, with all that they extend and inherit. It is empty if GitLab creates no pipeline.

    `files` has the texts by path, also those of templates and other projects. Each job gains `waits_for`.
    """
    config = _load(files, main, variables, changed) if main in files else {}
    config = _resolved(config, config)
    variables = config.get("variables", {}) | variables
    stages = [".pre", *(s for s in config.get("stages", ["build", "test", "deploy"]) if s not in EDGES), ".post"]
    defaults = {
        key: config[key] for key in KEYWORDS - {"default", "include", "stages", "variables", "workflow"} & config.keys()
    }
    defaults |= config.get("default", {})
    workflow = config.get("workflow", {}).get("rules")
    jobs = {}
    for name in config.keys() - KEYWORDS:
        if name.startswith("."):
            continue
        job = {"stage": "test"} | _extended(config, name)
        assert job["stage"] in stages and ("script" in job or "trigger" in job), f"{name} makes the file invalid"
        inherited = job.get("inherit", {}).get("default", defaults) or ()
        job = {key: value for key, value in defaults.items() if key in inherited} | job
        own = job.get("variables", {}) | variables
        if "rules" in job:
            if rule := _first_match(job["rules"], own, changed):
                jobs[name] = job | {"when": rule["when"]}
        elif _passes_only_and_except(job, own, changed, has_workflow=workflow is not None):
            jobs[name] = job
    if workflow is not None and not _first_match(workflow, variables, changed):
        return {}
    if all(job["stage"] in EDGES for job in jobs.values()):
        return {}
    for job in jobs.values():
        earlier = [name for name, other in jobs.items() if stages.index(other["stage"]) < stages.index(job["stage"])]
        job["waits_for"] = set(job.get("needs", earlier))
        assert job["waits_for"] <= jobs.keys(), "a job needs one that is not in the pipeline"
    return jobs


def _load(files, path, variables, changed):
    own, config = list(yaml.load_all(files[path], _Loader))[-1] or {}, {}
    for entry in _as_list(own.pop("include", [])):
        entry = {"local": entry} if isinstance(entry, str) else entry
        if "rules" not in entry or _first_match(entry["rules"], variables, changed):
            pattern = next(entry[key] for key in ("local", "file", "template", "remote") if key in entry)
            found = fnmatch.filter(sorted(files), pattern.lstrip("/"))
            assert found, f"{pattern} does not exist"
            for included in found:
                config = _merged(config, _load(files, included, variables, changed))
    return _merged(config, own)


def _merged(old, new):
    """Mappings merge at any depth, and anything else is replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _resolved(node, config):
    """Replaces each !reference, and flattens the lists that it or an anchor has put in a list."""
    if isinstance(node, _Reference):
        target = config
        for key in node:
            target = target[key]
        return _resolved(target, config)
    if isinstance(node, dict):
        return {key: _resolved(value, config) for key, value in node.items()}
    if isinstance(node, list):
        return [item for entry in node for item in _as_list(_resolved(entry, config))]
    return node


def _extended(config, name):
    job = {}
    for parent in _as_list(config[name].get("extends", [])):
        job = _merged(job, _extended(config, parent))
    return _merged(job, config[name])


def _first_match(rules, variables, changed):
    """Returns the rule that decides, unless that says never."""
    for rule in rules:
        if ("if" not in rule or _holds(rule["if"], variables)) and _has_changed(rule, changed):
            return None if rule.get("when") == "never" else {"when": "on_success"} | rule
    return None


def _has_changed(rule, changed):
    return any(fnmatch.filter(changed, pattern) for pattern in rule.get("changes", ["*"]))


def _passes_only_and_except(job, variables, changed, has_workflow):
    def conditions(policy):
        policy = {"refs": policy} if isinstance(policy, list) else policy
        if "refs" in policy:
            yield any(_is_ref(pattern, variables) for pattern in policy["refs"])
        if "variables" in policy:
            yield any(_holds(expression, variables) for expression in policy["variables"])
        if "changes" in policy:
            yield _has_changed(policy, changed)

    only = job.get("only", {} if has_workflow else ["branches", "tags"])
    return all(conditions(only)) and not any(conditions(job.get("except", {})))


def _is_ref(pattern, variables):
    source, ref = variables["CI_PIPELINE_SOURCE"], variables.get("CI_COMMIT_BRANCH") or variables.get("CI_COMMIT_TAG")
    kinds = {"branches": "CI_COMMIT_BRANCH" in variables, "tags": "CI_COMMIT_TAG" in variables}
    kinds |= {"merge_requests": source == "merge_request_event", "schedules": source == "schedule"}
    is_match = re.search(pattern.strip("/"), ref or "") if pattern.startswith("/") else pattern == ref
    return kinds.get(pattern, is_match)


def _holds(expression, variables):
    """Evaluates a variable expression, whose operators bind as Python's do."""
    words = {"&&": "and", "||": "or", "null": "None", "=~": "in", "!~": "not in"}

    class Pattern(str):
        def __contains__(self, text):
            return bool(re.search(self, text or ""))

    def translated(token):
        if token[1]:
            return repr(variables.get(token[1]))
        return f"Pattern({token[0][1:-1]!r})" if token[0].startswith("/") else words.get(token[0], token[0])

    assert not _TOKEN.sub("", expression).strip(), expression
    return bool(eval(_TOKEN.sub(translated, expression), {"Pattern": Pattern}))


def _as_list(value):
    return value if isinstance(value, list) else [value]
