import os
import pwd

import pytest

ME = pwd.getpwuid(os.getuid()).pw_name

# The values of Slurm's own test 24.1.
TABLE = """\
root||1.000000|1.000000|0.500000
 A||0.400000|0.450000|0.458502
  B||0.300000|0.387500|0.408479
   B|u1|0.300000|0.387500|0.408479
  C||0.100000|0.300000|0.125000
   C|u2|0.050000|0.275000|0.022097
   C|u3|0.050000|0.150000|0.125000
 D||0.600000|0.250000|0.749154
  E||0.250000|0.250000|0.500000
   E|u4|0.250000|0.250000|0.500000
  F||0.350000|0.145833|0.749154
   F|u5|0.350000|0.145833|0.749154
 G||0.000000|0.300000|0.000000
  G|u6|0.000000|0.300000|0.000000
"""


def test_the_fair_share_table_whatever_was_listed_before(own_slurm):
    slurm = own_slurm
    assert slurm.lines(f"sacctmgr -nsP list user {ME} format=account") == ["root"]
    assert slurm.lines("sshare -UnP --format Account%256") == ["root"]
    for account in ("A root 40", "B A 30", "C A 10", "D root 60", "E D 25", "F D 35", "G root 0"):
        slurm.run("sacctmgr -i add account {} parent={} fairshare={}".format(*account.split()))
    for user in ("u1 B 1 20", "u2 C 1 25", "u3 C 1 0", "u4 E 1 25", "u5 F 1 0", "u6 G 0 30"):
        name, account, shares, usage = user.split()
        slurm.run(f"sacctmgr -i add user {name} account={account} fairshare={shares}")
        slurm.run(f"sacctmgr -i modify user {name} set RawUsage={usage}")
    shown = slurm.run("sshare -a -P -n -o Account,User,NormShares,EffectvUsage,FairShare").stdout
    assert shown == TABLE


@pytest.mark.slow
def test_editing_and_listing(own_slurm):
    slurm = own_slurm
    slurm.run("sacctmgr add account lab", input="n\n", status=1)
    done = slurm.run("sacctmgr create account name=lab,other Description=x", input="y\n")
    assert "Description is ignored" in done.stderr
    assert "Nothing new" in slurm.run("sacctmgr -i add account lab", status=1).stderr
    slurm.run("sacctmgr -i add user ana account=other,lab")
    assert slurm.lines("sacctmgr -P show user") == ["User|Def Acct|Admin", "ana|other|"]
    slurm.run("sacctmgr -i modify user where name=ana set DefaultAccount=lab RawUsage=9")
    slurm.run("sacctmgr -i modify account other set fairshare=7 parent=lab")
    assert slurm.lines("sacctmgr -nP list assoc format=account,user,parentname,share,def") == [
        *("root|||1|", "lab||root|1|", "lab|ana||1|lab", "other||lab|7|", "other|ana||1|lab")
    ]
    slurm.run("sacctmgr -i modify account lab set RawUsage=0")
    assert slurm.lines("sshare -UnP -u ana -o RawUsage") == ["0", "0"]
    assert "MaxJobs" in slurm.run("sacctmgr -i modify user ana set MaxJobs=2", status=1).stderr
    slurm.run("sacctmgr -i delete user", status=1)
    slurm.run("sacctmgr -i delete user ana account=other")
    assert slurm.lines("sacctmgr -nsP list user ana format=account") == ["lab"]
    assert "Invalid account" in slurm.run("sbatch -A nowhere --wrap true", status=1).stderr
