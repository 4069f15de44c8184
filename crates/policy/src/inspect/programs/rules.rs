//! Commands that cannot be undone. Deleting files and SQL are judged by their targets instead.

use super::irreversible::{Rule, rule};

const CONTAINERS: &str = "docker podman nerdctl";
const TERRAFORM: &str = "terraform tofu terragrunt";
const RESETS: &str = "drops or empties a database";
const DELETES: &str = "deletes cloud resources";

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    // Version control.
    rule("git", "reset", "discards uncommitted changes").with("--hard --merge")
        .examples("git -C . reset --hard @~", "git reset --soft @~"),
    rule("git", "checkout|switch", "discards uncommitted changes").with("-f --force --discard-changes")
        .examples("git switch -f main", "git switch -c fix"),
    rule("git", "push", "overwrites or deletes remote history").with("-f --force -d --delete --mirror --prune")
        .unless("-n").examples("git push -uf origin main", "git push --force-with-lease"),
    rule("git", "branch", "deletes a branch that may not be merged").with("-D")
        .examples("git branch -D old", "git branch -d old"),
    rule("git", "branch", "deletes a branch that may not be merged").with("-d --delete + -f --force")
        .examples("git branch --delete --force old", "git branch -f old main"),
    rule("git", "stash drop|clear", "deletes stashed changes").examples("git stash clear", "git stash push -m drop"),
    rule("git", "reflog expire|delete", "deletes the way back to lost commits")
        .examples("git reflog expire --all", "git reflog show"),
    rule("git", "gc", "deletes unreachable commits").with("--prune=now --prune=all")
        .examples("git gc --prune=now", "git gc"),
    rule("git", "filter-branch|filter-repo|prune", "rewrites or prunes history").unless("--analyze -n")
        .examples("git filter-repo --path a", "git remote prune origin"),
    rule("git", "update-ref", "deletes a ref").with("-d").examples("git update-ref -d HEAD", "git update-ref a b"),
    rule("git", "worktree|submodule remove|deinit", "discards uncommitted changes").with("-f --force")
        .examples("git worktree remove -f ../w", "git worktree remove ../w"),
    rule("git", "rm", "discards uncommitted changes").with("-f --force").unless("--cached -n")
        .examples("git rm -rf src", "git rm -rf --cached src"),
    rule("git", "read-tree|checkout-index", "discards uncommitted changes").with("--reset -f --force")
        .examples("git checkout-index -af", "git read-tree HEAD"),
    rule("hg", "purge|strip|revert", "discards changes").unless("-p --print").examples("hg purge", "hg purge -p"),
    rule("gh glab", "repo|release|secret|issue|gist|project delete", "deletes something on the forge")
        .examples("gh repo delete a/b --yes", "gh repo view a/b"),
    rule("gh glab", "api", "deletes something on the forge").with("DELETE -XDELETE --method=DELETE")
        .examples("gh api -X DELETE repos/a/b", "gh api repos/a/b"),

    // Databases.
    rule("dropdb dropuser pg_dropcluster pg_resetwal", "", RESETS).examples("dropdb shop", "dropdb --help"),
    rule("mysqladmin mariadb-admin", "drop", RESETS).examples("mysqladmin -u a drop shop", "mysqladmin status"),
    rule("pg_restore mongorestore mongoimport", "", RESETS).with("--clean -c --drop")
        .examples("mongorestore --drop dump", "mongorestore dump"),
    rule("prisma supabase", "migrate|db reset", RESETS).examples("supabase db reset", "prisma migrate dev"),
    rule("prisma", "db push", RESETS).with("--force-reset --accept-data-loss")
        .examples("prisma db push --force-reset", "prisma db push"),
    rule("rails rake", "... db:drop*|db:reset|db:purge*|db:schema:load|db:truncate_all|db:migrate:reset|db:seed:replant", RESETS)
        .examples("bin/rails db:drop db:create", "bin/rails db:migrate"),
    rule("manage.py django-admin django", "flush|reset_db|reset_schema", RESETS)
        .examples("python manage.py flush --noinput", "python manage.py migrate"),
    rule("manage.py django-admin django", "migrate * zero", RESETS)
        .examples("./manage.py migrate shop zero", "./manage.py migrate shop"),
    rule("artisan console", "migrate:fresh|migrate:reset|migrate:refresh|db:wipe|doctrine:*:drop", RESETS)
        .examples("php artisan migrate:fresh", "php artisan migrate"),
    rule("sequelize sequelize-cli typeorm", "db:drop|db:migrate:undo:all|schema:drop", RESETS)
        .examples("npx sequelize db:drop", "npx sequelize db:migrate"),
    rule("drizzle-kit dbmate goose migrate atlas", "... drop|reset|clean", RESETS).examples("dbmate drop", "dbmate up"),
    rule("knex", "migrate:rollback", RESETS).with("--all").examples("knex migrate:rollback --all", "knex migrate:latest"),
    rule("alembic", "downgrade base", RESETS).examples("alembic downgrade base", "alembic upgrade head"),
    rule("mix flyway liquibase", "ecto.drop|ecto.reset|dropAll|drop-all", RESETS).examples("mix ecto.drop", "mix clean"),
    rule("flyway", "clean", RESETS).examples("flyway clean", "flyway info"),
    rule("diesel sqlx dotnet cargo", "... database|db drop|reset", RESETS)
        .examples("dotnet ef database drop", "sqlx database create"),
    rule("npm pnpm yarn bun make just", "... db:drop|db:reset|db:wipe|db-drop|db-reset", RESETS)
        .examples("npm run db:reset", "npm run db:migrate"),
    rule("kafka-topics kafka-topics.sh", "", "deletes a topic").with("--delete")
        .examples("kafka-topics --delete --topic a", "kafka-topics --list"),

    // Containers and clusters.
    rule(CONTAINERS, "volume rm|remove|prune", "deletes volumes").examples("docker volume rm data", "docker volume ls"),
    rule(CONTAINERS, "system prune|reset", "deletes containers and their data")
        .examples("docker system prune -af", "docker system df"),
    rule(CONTAINERS, "container prune", "deletes stopped containers and their data")
        .examples("docker container prune -f", "docker container ls"),
    rule(CONTAINERS, "image prune", "deletes every unused image").with("-a --all")
        .examples("docker image prune -a", "docker image prune"),
    rule(CONTAINERS, "compose down|rm", "deletes volumes").with("-v --volumes")
        .examples("docker compose -f a.yml down -v", "docker compose down"),
    rule("docker-compose podman-compose", "down|rm", "deletes volumes").with("-v --volumes")
        .examples("docker-compose down --volumes", "docker-compose down"),
    rule(CONTAINERS, "rm", "deletes containers and their volumes").with("-v --volumes")
        .examples("docker rm -fv db", "docker rm -f db"),
    rule(CONTAINERS, "rm|rmi *\0*", "deletes a computed list of containers or images").with("-f --force")
        .examples("docker rm -f $(docker ps -aq)", "docker rmi app:dev"),
    rule("kubectl oc", "delete|drain", "deletes cluster resources")
        .examples("kubectl -n prod delete deploy web", "kubectl delete ns a --dry-run=client"),
    rule("helm helmfile", "uninstall|delete|del|un|destroy", "deletes a release").examples("helm uninstall web", "helm list"),
    rule("kind minikube k3d eksctl kops argocd vagrant multipass", "... delete|destroy", "deletes a cluster or a machine")
        .examples("kind delete cluster", "kind get clusters"),

    // Clouds.
    rule(TERRAFORM, "destroy", DELETES).examples("terraform destroy", "terraform plan -destroy"),
    rule(TERRAFORM, "run-all destroy", DELETES).examples("terragrunt run-all destroy", "terragrunt run-all plan"),
    rule(TERRAFORM, "apply", "changes infrastructure without review").with("-destroy --destroy -auto-approve --auto-approve")
        .examples("tofu apply -destroy", "tofu validate"),
    rule(TERRAFORM, "state|workspace rm|delete|push", "drops infrastructure from its state")
        .examples("terraform state rm a.b", "terraform state list"),
    rule("pulumi cdk cdktf sam serverless sls sst", "destroy|down|delete|remove", DELETES).unless("--preview-only")
        .examples("npx cdk destroy", "pulumi preview"),
    rule("pulumi", "stack rm", DELETES).examples("pulumi stack rm dev", "pulumi stack ls"),
    rule("aws", "s3 rm|rb", "deletes stored objects").examples("aws s3 rb s3://a", "aws s3 rm s3://a --dryrun"),
    rule("aws", "s3 sync", "deletes stored objects").with("--delete")
        .examples("aws s3 sync dist s3://a --delete", "aws s3 sync dist s3://a"),
    rule("aws", "* delete-*|terminate-*|purge-*|batch-delete-*|deregister-*|schedule-key-deletion", DELETES).unless("help")
        .examples("aws ec2 terminate-instances --instance-ids i", "aws ec2 describe-instances"),
    rule("gcloud az doctl hcloud linode-cli scw oci openstack wrangler", "... delete|delete-batch|destroy|purge|rm|terminate", DELETES)
        .examples("gcloud sql instances delete db", "az group list"),
    rule("gsutil bq s3cmd mc", "rm|rb|del", "deletes stored data").examples("gsutil -m rm -r gs://a", "gsutil ls gs://a"),
    rule("rclone", "purge|delete|sync", "deletes stored data").unless("-n").examples("rclone purge a:b", "rclone ls a:b"),
    rule("heroku", "destroy|*:destroy|pg:reset", DELETES).examples("heroku pg:reset", "heroku logs"),
    rule("fly flyctl vercel netlify railway firebase supabase turso pscale", "... destroy|delete|remove|rm|*:delete|*:remove", DELETES)
        .examples("fly apps destroy web", "fly status"),
    rule("vault consul etcdctl", "... delete|destroy|del", "deletes stored secrets or keys")
        .examples("vault kv destroy a", "vault status"),

    // Disks and the machine.
    rule("mkfs mke2fs mkswap blkdiscard lvremove vgremove pvremove", "", "erases a disk")
        .examples("mkfs.ext4 /dev/sdb1", "mkfs.ext4 --help"),
    rule("wipefs sgdisk", "", "erases a disk").with("-a --all -Z --zap-all").examples("wipefs -a /dev/sdb", "wipefs /dev/sdb"),
    rule("fdisk sfdisk gdisk parted", "", "repartitions a disk").unless("-l --list print -d")
        .examples("parted /dev/sdb mklabel gpt", "fdisk -l"),
    rule("zfs zpool btrfs cryptsetup diskutil", "... destroy|delete|luksFormat|erase*|zeroDisk", "erases a volume")
        .examples("zfs destroy tank/a", "zfs list"),
    rule("crontab", "", "deletes every scheduled job").with("-r").examples("crontab -r", "crontab -l"),
    rule("shutdown reboot poweroff halt userdel deluser", "", "stops the machine or deletes an account")
        .unless("-c").examples("sudo reboot", "shutdown -c"),

    // Package registries.
    rule("npm pnpm yarn bun cargo poetry uv hatch flit deno vsce", "publish|unpublish|yank", "changes a published package")
        .unless("-n").examples("cargo publish", "npm publish --dry-run"),
    rule("twine gem", "upload|push|yank", "changes a published package").examples("twine upload dist/a", "twine check dist/a"),
];
