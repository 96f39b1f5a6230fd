BEGIN TRANSACTION;
CREATE TABLE alerts (
	project_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	culprit TEXT NOT NULL, 
	since TEXT, 
	until TEXT NOT NULL, 
	withdrawn BOOLEAN NOT NULL, 
	undone_by TEXT, 
	findings JSON NOT NULL, notified JSON, 
	CONSTRAINT pk_alerts PRIMARY KEY (project_id, number), 
	CONSTRAINT fk_alerts_project_id FOREIGN KEY(project_id) REFERENCES projects (id)
);
INSERT INTO "alerts" VALUES(1,1,'356a192b7913b04c54574d18c28d46e6395428ab','b6589fc6ab0dc82cf12099d1c2d40ab994e8410c','356a192b7913b04c54574d18c28d46e6395428ab',0,NULL,'[{"kind": "step", "track": "series/1", "commit": "356a192b7913b04c54574d18c28d46e6395428ab", "since": "b6589fc6ab0dc82cf12099d1c2d40ab994e8410c", "until": "356a192b7913b04c54574d18c28d46e6395428ab", "series": 1, "before": 1.0, "after": 2.0, "low": 1.0, "high": 1.0, "certainty": "confirmed", "undone_by": null, "label": "", "variant": "", "reason": "", "accepted": "", "metric": "", "uncovered": false}]','[]');
CREATE TABLE analyses (
	project_id INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	settings JSON NOT NULL, 
	commits JSON NOT NULL, 
	CONSTRAINT pk_analyses PRIMARY KEY (project_id), 
	CONSTRAINT fk_analyses_project_id FOREIGN KEY(project_id) REFERENCES projects (id)
);
INSERT INTO "analyses" VALUES(1,2,'{"method": 3, "branch": null, "policy": {}}','[["b6589fc6ab0dc82cf12099d1c2d40ab994e8410c", 1], ["356a192b7913b04c54574d18c28d46e6395428ab", 1]]');
CREATE TABLE artifacts (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT pk_artifacts PRIMARY KEY (id), 
	CONSTRAINT uq_artifacts_key UNIQUE ("key")
);
CREATE TABLE benchmarks (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	project_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	params TEXT NOT NULL, 
	CONSTRAINT pk_benchmarks PRIMARY KEY (id), 
	CONSTRAINT fk_benchmarks_project_id FOREIGN KEY(project_id) REFERENCES projects (id), 
	CONSTRAINT uq_benchmarks_key UNIQUE ("key")
);
INSERT INTO "benchmarks" VALUES(1,'7ac7507924f498b612342c465cf8c474',1,'bench','{}');
CREATE TABLE commits (
	id INTEGER NOT NULL, 
	project_id INTEGER NOT NULL, 
	sha TEXT NOT NULL, 
	parents TEXT NOT NULL, 
	date DATETIME NOT NULL, 
	author TEXT NOT NULL, 
	subject TEXT NOT NULL, accepts JSON, 
	CONSTRAINT pk_commits PRIMARY KEY (id), 
	CONSTRAINT fk_commits_project_id FOREIGN KEY(project_id) REFERENCES projects (id), 
	CONSTRAINT uq_commits_project_id_sha UNIQUE (project_id, sha)
);
INSERT INTO "commits" VALUES(1,1,'b6589fc6ab0dc82cf12099d1c2d40ab994e8410c','','2026-01-01 00:00:00.000000','tester','commit 0',NULL);
INSERT INTO "commits" VALUES(2,1,'356a192b7913b04c54574d18c28d46e6395428ab','b6589fc6ab0dc82cf12099d1c2d40ab994e8410c','2026-01-02 00:00:00.000000','tester','commit 1',NULL);
CREATE TABLE machines (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	cpu TEXT NOT NULL, 
	cores INTEGER NOT NULL, 
	arch TEXT NOT NULL, 
	system TEXT NOT NULL, 
	gpu TEXT NOT NULL, 
	CONSTRAINT pk_machines PRIMARY KEY (id), 
	CONSTRAINT uq_machines_key UNIQUE ("key")
);
INSERT INTO "machines" VALUES(1,'1be345b710d5b8f1','a CPU',2,'x86_64','Linux','');
CREATE TABLE perfboard_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT perfboard_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "perfboard_schema" VALUES('0008');
CREATE TABLE places (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	CONSTRAINT pk_places PRIMARY KEY (id), 
	CONSTRAINT uq_places_key UNIQUE ("key")
);
CREATE TABLE points (
	series_id INTEGER NOT NULL, 
	result_id INTEGER NOT NULL, 
	value DOUBLE NOT NULL, 
	low DOUBLE NOT NULL, 
	high DOUBLE NOT NULL, 
	count INTEGER NOT NULL, 
	CONSTRAINT pk_points PRIMARY KEY (series_id, result_id), 
	CONSTRAINT fk_points_result_id FOREIGN KEY(result_id) REFERENCES results (id), 
	CONSTRAINT fk_points_series_id FOREIGN KEY(series_id) REFERENCES series (id)
)
 WITHOUT ROWID

;
INSERT INTO "points" VALUES(1,1,1.0,1.0,1.0,0);
INSERT INTO "points" VALUES(1,2,2.0,2.0,2.0,0);
CREATE TABLE projects (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	CONSTRAINT pk_projects PRIMARY KEY (id), 
	CONSTRAINT uq_projects_name UNIQUE (name)
);
INSERT INTO "projects" VALUES(1,'p');
CREATE TABLE result_artifacts (
	result_id INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	artifact_id INTEGER NOT NULL, 
	CONSTRAINT pk_result_artifacts PRIMARY KEY (result_id, position), 
	CONSTRAINT fk_result_artifacts_artifact_id FOREIGN KEY(artifact_id) REFERENCES artifacts (id), 
	CONSTRAINT fk_result_artifacts_result_id FOREIGN KEY(result_id) REFERENCES results (id)
)
 WITHOUT ROWID

;
CREATE TABLE results (
	id INTEGER NOT NULL, 
	run_id INTEGER NOT NULL, 
	benchmark_id INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	compiler TEXT NOT NULL, 
	target TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	CONSTRAINT pk_results PRIMARY KEY (id), 
	CONSTRAINT fk_results_benchmark_id FOREIGN KEY(benchmark_id) REFERENCES benchmarks (id), 
	CONSTRAINT fk_results_run_id FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "results" VALUES(1,1,1,'ok','',1,'','','',0);
INSERT INTO "results" VALUES(2,2,1,'ok','',1,'','','',0);
CREATE TABLE runs (
	id INTEGER NOT NULL, 
	uid TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	project_id INTEGER NOT NULL, 
	commit_id INTEGER, 
	machine_id INTEGER NOT NULL, 
	started DATETIME NOT NULL, 
	branch TEXT, 
	dirty BOOLEAN NOT NULL, 
	variant TEXT NOT NULL, 
	packages JSON NOT NULL, scope JSON, paired JSON, problem TEXT DEFAULT '' NOT NULL, facts JSON, 
	CONSTRAINT pk_runs PRIMARY KEY (id), 
	CONSTRAINT fk_runs_commit_id FOREIGN KEY(commit_id) REFERENCES commits (id), 
	CONSTRAINT fk_runs_machine_id FOREIGN KEY(machine_id) REFERENCES machines (id), 
	CONSTRAINT fk_runs_project_id FOREIGN KEY(project_id) REFERENCES projects (id), 
	CONSTRAINT uq_runs_uid UNIQUE (uid)
);
INSERT INTO "runs" VALUES(1,'f2c217c6a9a13475a6622896b5f1057f4f621a4a','feb637106ad6422319e4a417522f6dc605d81fd234fd9fe460601829c891d7fc',1,1,1,'2026-01-01 00:00:00.000000','main',0,'','{}','["."]',NULL,'','{"kernel": "6.1"}');
INSERT INTO "runs" VALUES(2,'d7ef49bfc3dc5a5f3b9ddbb695823499b7910918','8bae9f68b5f2bf9661c9caaf241d62ccdce2153aea1528520f86f6af6011fbc4',1,2,1,'2026-01-01 00:01:00.000000','main',0,'','{}','["."]',NULL,'','{"kernel": "6.8"}');
CREATE TABLE samples (
	series_id INTEGER NOT NULL, 
	result_id INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT pk_samples PRIMARY KEY (series_id, result_id), 
	CONSTRAINT fk_samples_result_id FOREIGN KEY(result_id) REFERENCES results (id), 
	CONSTRAINT fk_samples_series_id FOREIGN KEY(series_id) REFERENCES series (id)
);
CREATE TABLE series (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	benchmark_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	compiler TEXT NOT NULL, 
	target TEXT NOT NULL, 
	variant TEXT NOT NULL, 
	machine_id INTEGER, 
	threads INTEGER, 
	unit TEXT NOT NULL, 
	better TEXT NOT NULL, 
	exact BOOLEAN NOT NULL, 
	gates BOOLEAN NOT NULL, 
	CONSTRAINT pk_series PRIMARY KEY (id), 
	CONSTRAINT fk_series_benchmark_id FOREIGN KEY(benchmark_id) REFERENCES benchmarks (id), 
	CONSTRAINT fk_series_machine_id FOREIGN KEY(machine_id) REFERENCES machines (id), 
	CONSTRAINT uq_series_key UNIQUE ("key")
);
INSERT INTO "series" VALUES(1,'ae5b615916c3cd2c6135e0e0a12229c2',1,1,'dispatches','','','',NULL,NULL,'count','lower',1,1);
CREATE TABLE tokens (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	project TEXT NOT NULL, 
	writes BOOLEAN NOT NULL, 
	name TEXT NOT NULL, 
	created DATETIME NOT NULL, 
	revoked DATETIME, 
	CONSTRAINT pk_tokens PRIMARY KEY (id), 
	CONSTRAINT uq_tokens_key UNIQUE ("key")
);
INSERT INTO "tokens" VALUES(1,'e63c99149b540d36a4714daea87dbb2838edcb242560176662814bba5088278f','p',1,'nightly','2026-12-25 21:02:30.713130',NULL);
CREATE TABLE tracks (
	project_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	findings JSON NOT NULL, 
	summary JSON NOT NULL, 
	CONSTRAINT pk_tracks PRIMARY KEY (project_id, "key"), 
	CONSTRAINT fk_tracks_project_id FOREIGN KEY(project_id) REFERENCES projects (id)
);
INSERT INTO "tracks" VALUES(1,'series/1','[{"kind": "step", "track": "series/1", "commit": "356a192b7913b04c54574d18c28d46e6395428ab", "since": "b6589fc6ab0dc82cf12099d1c2d40ab994e8410c", "until": "356a192b7913b04c54574d18c28d46e6395428ab", "series": 1, "before": 1.0, "after": 2.0, "low": 1.0, "high": 1.0, "certainty": "confirmed", "undone_by": null, "label": "", "variant": "", "reason": "", "accepted": "", "metric": "", "uncovered": false}]','[[1, 2.0]]');
INSERT INTO "tracks" VALUES(1,'benchmarks/','[]','{"previous": "b6589fc6ab0dc82cf12099d1c2d40ab994e8410c", "expected": {"[1, [\".\"]]": [1]}, "last_ok": {"b6589fc6ab0dc82cf12099d1c2d40ab994e8410c": [1]}, "last_seen": [], "absent_at": [], "open": [], "findings": 0, "failing_on": [], "newest": "356a192b7913b04c54574d18c28d46e6395428ab"}');
INSERT INTO "tracks" VALUES(1,'metrics/','[]','{"expected": [[1, false, "b6589fc6ab0dc82cf12099d1c2d40ab994e8410c", [1]]], "sources": [[1, false]], "previous": [1], "losses": [], "findings": 0, "newest": "356a192b7913b04c54574d18c28d46e6395428ab"}');
CREATE TABLE triage (
	id INTEGER NOT NULL, 
	project_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	time DATETIME NOT NULL, 
	state TEXT NOT NULL, 
	note TEXT NOT NULL, 
	link TEXT NOT NULL, sets JSON, covers JSON, 
	CONSTRAINT pk_triage PRIMARY KEY (id), 
	CONSTRAINT fk_triage_project_id FOREIGN KEY(project_id, number) REFERENCES alerts (project_id, number)
);
INSERT INTO "triage" VALUES(1,1,1,'2027-01-02 10:51:33.381959','open','','https://example.org/1','["link"]','[]');
CREATE INDEX ix_benchmarks_project_id ON benchmarks (project_id);
CREATE INDEX ix_runs_commit_id ON runs (commit_id);
CREATE INDEX ix_runs_project_id ON runs (project_id);
CREATE INDEX ix_series_benchmark_id ON series (benchmark_id);
CREATE INDEX ix_results_benchmark_id ON results (benchmark_id);
CREATE INDEX ix_results_run_id ON results (run_id);
CREATE INDEX ix_points_result_id ON points (result_id);
CREATE INDEX ix_result_artifacts_artifact_id ON result_artifacts (artifact_id);
CREATE INDEX ix_samples_result_id ON samples (result_id);
COMMIT;
