# Packs the files that scripts/package has staged. Run that script, not rpmbuild.

# The files are final, so nothing is to be stripped, compressed or rewritten.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: onequeue
Version: %{staged_version}
Release: %{staged_revision}
Summary: One queue for all of an HPC site's clusters
License: MIT OR Apache-2.0
Requires: bash, procps-ng
Requires(post): shadow-utils
Suggests: openssh-clients, ruby, munge

%description
Routes each job to a Slurm, Grid Engine or PBS cluster that can start it, or runs
it on this machine, and follows it to its true end.

%install
mkdir -p "%{buildroot}"
cp -a "%{staged}" "%{buildroot}/usr"

%post -f %{_sourcedir}/postinst.sh

%preun -f %{_sourcedir}/prerm.sh

%files
/usr/bin/onequeue
/usr/lib/systemd/system/onequeue.service
/usr/share/onequeue
/usr/share/bash-completion/completions/onequeue
/usr/share/fish/vendor_completions.d/onequeue.fish
/usr/share/zsh/site-functions/_onequeue
%doc /usr/share/man/man1/*
%dir /usr/share/doc/onequeue
%doc /usr/share/doc/onequeue/*.md
%doc /usr/share/doc/onequeue/docs
%doc /usr/share/doc/onequeue/examples
%license /usr/share/doc/onequeue/LICENSE-*
